"""Composition between conditions. The replicate is the donor or the section, never the spot."""

import warnings

import numpy as np
import pandas as pd
from scipy import stats

from spotatlas.analysis.design import compared_columns, donor_column, labels
from spotatlas.config.analysis import Analysis
from spotatlas.core.messages import counted

_CONTRAST = ["column", "assay", "condition", "control", "unit", "test", "n_condition", "n_control"]
_EFFECT = ["proportion_condition", "proportion_control", "log2_fold_change", "ci_low", "ci_high", "p_value"]
COLUMNS = [*_CONTRAST, "cell_type", *_EFFECT, "p_adjusted", "note"]
_LEAST_REPLICATES = 2
_FLOOR = 1e-4  # keeps the logarithm of an absent type from deciding a test


def compare(proportions: pd.DataFrame, sections: pd.DataFrame, settings: Analysis) -> pd.DataFrame:
    """A row for each contrast and type, or one row with a `note` for a contrast that cannot be tested.

    Both tables are indexed by section. `sections` has `assay`, and the columns that describe them.
    """
    donor = donor_column(settings.donor, sections.columns)
    tables = []
    for column in compared_columns(settings.compare, sections, donor):
        table = _compare_column(proportions, sections, column, donor, settings.controls)
        if (tested := table["p_value"].notna()).any():
            table.loc[tested, "p_adjusted"] = stats.false_discovery_control(table.loc[tested, "p_value"].astype(float))
        tables.append(table)
    return _table([row for table in tables for row in table.to_dict("records")])


def _table(rows: list[dict[str, object]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys([*_EFFECT, "p_adjusted"], float))


def _compare_column(
    proportions: pd.DataFrame, sections: pd.DataFrame, column: str, donor: str | None, controls: list[str]
) -> pd.DataFrame:
    values = labels(sections[column])
    units = labels(sections[donor]) if donor else sections.index.to_series()
    known = list(values.dropna().unique())
    if len(known) < 2:
        return _table([{"column": column, "note": "Not tested: the column does not have two different values."}])
    if (unassigned := units.isna() & values.notna()).any():
        note = f"Not tested: section '{unassigned.idxmax()}' has no {donor}. Fill it in."
        return _table([{"column": column, "note": note}])
    control = next((name for name in controls if name in known), known[0])
    rows = []
    for assay, own in proportions.groupby(sections["assay"], sort=False):
        by_value = {name: group.groupby(units).mean() for name, group in own.groupby(values)}
        for condition in (name for name in known if name != control):
            first, second = (by_value.get(name, own[:0]) for name in (condition, control))
            contrast = {"column": column, "assay": assay, "condition": condition, "control": control}
            rows += [contrast | {"unit": donor or "section"} | row for row in _contrast(first, second, donor)]
    return _table(rows)


def _contrast(condition: pd.DataFrame, control: pd.DataFrame, donor: str | None) -> list[dict[str, object]]:
    """Both are replicates x types. Where only some donors are on both sides, the larger design is used."""
    both, unit = condition.index.intersection(control.index), donor or "section"
    n_given = len(condition), len(control)
    is_paired = len(both) >= max(1, min(n_given) - len(both))
    n_units = len(condition.index.union(control.index))
    condition, control = (side.loc[both] if is_paired else side.drop(both) for side in (condition, control))
    if min(len(condition), len(control)) < _LEAST_REPLICATES:
        note = (
            f"Not tested: there are no replicates. It takes at least {_LEAST_REPLICATES} independent values of "
            f"'{unit}' on each side, within one assay; there are {len(condition)} and {len(control)}."
        )
        return [{"n_condition": n_given[0], "n_control": n_given[1], "note": note}]

    first, second = np.log2(condition + _FLOOR), np.log2(control + _FLOOR)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a type may be the same everywhere
        result = stats.ttest_rel(first, second) if is_paired else stats.ttest_ind(first, second, equal_var=False)
        low, high = result.confidence_interval()
    left_out = n_units - len(condition.index.union(control.index))
    effects = condition.mean(), control.mean(), first.mean() - second.mean(), low, high, result.pvalue
    table = pd.DataFrame(dict(zip(_EFFECT, effects, strict=True))).rename_axis("cell_type").reset_index()
    return table.assign(
        test="paired t" if is_paired else "Welch's t",
        n_condition=len(condition),
        n_control=len(control),
        note=f"Left out: {counted(left_out, 'replicate')} on {'one side only' if is_paired else 'both sides'}."
        if left_out
        else None,
    ).to_dict("records")

"""Composition between conditions. The replicate is the donor or the section, never the spot."""

from dataclasses import replace

import numpy as np
import pandas as pd

from spotatlas.analysis import relative_changes
from spotatlas.analysis.areas import Areas
from spotatlas.analysis.contrasts import KEYS, Contrast
from spotatlas.analysis.design import StudyDesign
from spotatlas.analysis.linear_fits import fit_effects, join_adjusted

_CONTRAST = [*KEYS, "unit", "test", "n_condition", "n_control"]
_EFFECT = ["proportion_condition", "proportion_control", "log2_fold_change", "ci_low", "ci_high", "p_value"]
COLUMNS = [*_CONTRAST, "cell_type", *_EFFECT, "p_adjusted", "note", *relative_changes.COLUMNS, "kind"]


def compare(sections: Areas, design: StudyDesign) -> pd.DataFrame:
    """A row for each contrast and population, or one row with a `note` for what cannot be compared."""
    rate, names = design.settings.false_discovery_rate, sections.table["section"]
    table = join_adjusted(((each, _rows(sections, each.over(names), rate)) for each in design.contrasts), COLUMNS)
    refused = [{"column": column, "note": note} for column, note in design.refusals.items()]
    table = pd.DataFrame([*table.to_dict("records"), *refused], columns=COLUMNS)
    return table.astype(dict.fromkeys([*_EFFECT, "p_adjusted"], float))


def compare_within(labelled: Areas, design: StudyDesign, withheld: str | None) -> pd.DataFrame:
    """The same for each label, among the sections that have it. P-values are corrected over the labels too."""
    rate = design.settings.false_discovery_rate
    contrasts = [replace(each, withheld=each.withheld or withheld) for each in design.contrasts if not each.refusal]
    tables = (
        (contrast, _rows(labelled, contrast.over(sections), rate).assign(label=label))
        for label, sections in labelled.table.groupby("part")["section"]
        for contrast in contrasts
    )
    return join_adjusted(tables, ["label", *COLUMNS])


def _rows(areas: Areas, contrast: Contrast, rate: float) -> pd.DataFrame:
    about = {"unit": contrast.unit, "n_condition": contrast.sizes[0], "n_control": contrast.sizes[1]}
    if contrast.refusal:
        return pd.DataFrame([about | {"note": contrast.refusal, "p_value": np.nan}])
    shares = _shares_and_folds(contrast, contrast.samples(areas.shares), areas.populations.are("type"))
    table = relative_changes.relative_changes(areas, contrast, rate).assign(**about, **shares)
    return table.drop(columns=["ci_low", "ci_high"]) if contrast.withheld else table.assign(test=contrast.test)


def _shares_and_folds(contrast: Contrast, shares: np.ndarray, is_type: np.ndarray) -> dict[str, np.ndarray]:
    """The fold is the ratio of the two shares that stand beside it, so it is adjusted for nothing."""
    plain, shares = replace(contrast, covariates={}), shares.clip(1e-12)
    if contrast.is_trend:  # the shares at the two ends of a fitted curve
        slopes = fit_effects(plain, np.log2(shares + relative_changes.FLOOR))
        control = shares.mean(axis=0) / np.exp2(contrast.levels[:, None] * slopes.size).mean(axis=0)
        condition, margin = control * np.exp2(slopes.size), slopes.margin
        condition, control = ((end / end[is_type].sum()).clip(max=1) for end in (condition, control))
    else:  # by the delta method, the error of a mean's logarithm is that of the values divided by the mean
        condition, control = (shares[contrast.levels == level].mean(axis=0) for level in (1, 0))
        margin = fit_effects(plain, shares / np.where(contrast.levels[:, None], condition, control)).margin / np.log(2)
    fold = np.log2(condition / control)
    return dict(zip(_EFFECT, (condition, control, fold, fold - margin, fold + margin), strict=False))

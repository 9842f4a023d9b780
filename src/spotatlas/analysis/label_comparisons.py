"""The spots' labels against each other. Each donor is compared with itself."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from spotatlas.analysis import relative_changes
from spotatlas.analysis.areas import Areas
from spotatlas.analysis.contrasts import Contrast
from spotatlas.analysis.design import StudyDesign
from spotatlas.analysis.linear_fits import adjusted, fit_effects, join_adjusted

COLUMNS = [
    *("label", "other_label", "cell_type", "difference", "p_value", "p_adjusted", "ci_low", "ci_high"),
    *("proportion_label", "proportion_other", "n_donors", *relative_changes.COLUMNS, "kind", "note"),
]


class LabelComparisons(NamedTuple):
    table: pd.DataFrame  # a row for each pair of labels and population
    by_donor: dict[tuple[str, str], np.ndarray]  # for each pair, its two labels x donors x populations


def compare_labels(labelled: Areas, design: StudyDesign, withheld: str | None) -> LabelComparisons:
    """Of every pair of labels that some donor has. P-values are corrected over all the pairs."""
    tables, by_donor = [], {}
    for contrast in _pairs(labelled, design, withheld):
        samples, changes = contrast.samples(labelled.shares), contrast.to_replicates
        first, second = by_donor[contrast.condition, contrast.control] = np.array(
            [(changes > 0) @ samples, (changes < 0) @ samples]
        )
        table = relative_changes.relative_changes(
            labelled, contrast, design.settings.false_discovery_rate, share_must_change=True
        ).assign(
            label=contrast.condition,
            other_label=contrast.control,
            difference=(first - second).mean(axis=0),
            proportion_label=first.mean(axis=0),
            proportion_other=second.mean(axis=0),
            n_donors=len(first),
        )
        if not (contrast.withheld or contrast.refusal):
            margin = fit_effects(contrast, samples).margin
            table = table.assign(ci_low=table["difference"] - margin, ci_high=table["difference"] + margin)
        tables.append((contrast, table))
    table = join_adjusted(tables, COLUMNS)
    return LabelComparisons(table.assign(p_adjusted=_adjusted_by_donors(table)), by_donor)


def _adjusted_by_donors(table: pd.DataFrame) -> pd.Series:
    """Benjamini and Hochberg's method with weights, so that pairs which few donors have use up little of the rate."""
    p_values = table["p_value"].astype(float)
    weights = ((table["n_donors"].astype(float) - 1) ** 2).where(p_values.notna())
    return np.maximum(p_values, adjusted((p_values * weights.mean() / weights).clip(upper=1).to_numpy()))


def _pairs(labelled: Areas, design: StudyDesign, withheld: str | None) -> Iterator[Contrast]:
    """The label with more spots comes first in each."""
    areas = labelled.table.join(design.sections["assay"], on="section")
    commonest_first = areas.groupby("part")["n_spots"].sum().sort_values(ascending=False, kind="stable").index
    for label, other in combinations(commonest_first, 2):
        own = areas[areas["part"].isin([label, other])]
        # Assays are fitted apart, so a donor must have both labels in one.
        own = own[own.groupby([own["section"].map(design.individuals), "assay"])["part"].transform("nunique") == 2]
        if len(own):
            levels = (own["part"] == label).astype(float)
            yield design.within_donors(own["section"], levels, (label, other), is_trend=False, withheld=withheld)

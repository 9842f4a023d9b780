"""Warn where the signatures cannot be mean counts, or have nothing to do with the sections' counts.

The limits lie between what the true means of twelve public data sets give and what their logarithms give.
"""

import numpy as np
import pandas as pd

from spotatlas.core.messages import listing
from spotatlas.inputs.matrices.count_scan import LARGEST_LOGARITHM
from spotatlas.plan.reference_overview import ReferenceOverview
from spotatlas.plan.survey import Survey

_CURE = (
    "The model adds signatures up as counts, so its estimates would be wrong. Give each type's mean raw counts, or set "
    "reference.path to the cells."
)
_FEWEST_GENES_COMPARED = 200
_UNRELATED = 0.15  # a rank correlation; between platforms it is 0.3 or more


def plausibility_warnings(reference: ReferenceOverview, names: list[str], found: Survey) -> list[str]:
    levels = reference.levels_of(names)
    if reference.origin.method == "given" and (cause := _not_mean_counts(reference.levels, levels, found.gene_totals)):
        return [f"{reference.file} does not seem to hold mean counts: {cause}. {_CURE}"]
    ranks = pd.Series(levels.mean(axis=1)).rank()
    if len(names) < _FEWEST_GENES_COMPARED or ranks.nunique() < len(names) / 4:
        return []
    unrelated = [
        name
        for name, seen in zip(found.seen.index, found.seen.to_numpy(), strict=True)
        if len(np.unique(seen)) > 10 and ranks.corr(pd.Series(seen).rank()) < _UNRELATED
    ]
    if not unrelated:
        return []
    scaled = ", and that the signatures are not fold changes or scores" * (reference.origin.method == "given")
    return [
        f"Section {listing(unrelated)}: the genes that are common there are not those that are common in "
        f"{reference.file}, even roughly. Check that each matrix has its own list of genes, in the right order{scaled}."
    ]


def _not_mean_counts(table: np.ndarray, shared: np.ndarray, gene_totals: np.ndarray) -> str:
    expressed, totals = table[table.any(axis=1)], table.sum(axis=0)
    if len(values := np.unique(table)) <= 3:
        return f"it has only the values {', '.join(f'{value:g}' for value in values)}, as a list of markers does"
    for name, of_gene in (("largest value", expressed.max(axis=1)), ("sum", expressed.sum(axis=1))):
        if np.mean(np.abs(of_gene / np.median(of_gene) - 1) < 0.01) > 0.9:
            return f"the {name} is the same for every gene, so each gene was scaled by itself"

    both = shared.any(axis=1) & (gene_totals > 0)
    n_top = max(5, both.sum() // 200)
    in_sections = _tail(gene_totals[both], n_top, 2) if both.sum() >= 2 * n_top else 0
    if in_sections > 0.5:
        against_sections = _tail(shared[both].mean(axis=1), n_top, 2) / in_sections
        by_itself = _tail(shared[both].ravel(), max(3, shared[both].size // 2000), 4)
        is_flat = (against_sections < 0.72 and by_itself < 1.5) or (against_sections < 0.85 and by_itself < 1.05)
        flat = f"its values end at {table.max():.3g}, and its commonest genes stand out far less than the sections' do"
        if is_flat and table.max() < LARGEST_LOGARITHM:
            return f"{flat}. They look like {'shares of cells, or ' * bool(table.max() <= 1)}log-normalised values"
        if is_flat and against_sections < 0.6 and table.max() <= 100 and by_itself < 0.3:
            return f"{flat}. They look like percentages of cells"
    spread = totals.max() / totals.min()
    if spread > 200 or (spread > 1.5 and table.max() >= 100 and (table == np.rint(table)).all()):
        return (
            f"its columns add up to between {totals.min():,.0f} and {totals.max():,.0f}, and look like sums over each "
            "type's cells, not yet divided by their number"
        )
    return ""


def _tail(values: np.ndarray, n_top: int, at_least_one_in: int) -> float:
    """How far the largest values stand above one that is 20 times further down, as a logarithm."""
    values = np.sort(values[values > 0])[::-1]
    return float(np.log(values[:n_top].mean() / values[min(len(values) // at_least_one_in, 20 * n_top)]))

"""Warn where the signatures cannot be mean counts, or have nothing to do with the sections' counts."""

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
_MOST_TIMES_USUAL = 50  # the RNA of one type over the median type's; real ones reach 10
_UNRELATED = 0.15  # a rank correlation; between platforms it is 0.3 or more
# How far the top genes stand out, against the sections' and by itself. Both limits lie between what the true means of
# twelve public data sets give and what their logarithms give.
_FLAT_AGAINST_SECTIONS, _FLAT = 0.72, 1.5


def plausibility_warnings(reference: ReferenceOverview, names: list[str], found: Survey) -> list[str]:
    levels, is_given = reference.levels_of(names), reference.origin.method == "given"
    both = levels.any(axis=1) & (found.gene_totals > 0)
    if is_given and (cause := _of_no_counts(reference, levels) or _flattened(levels[both], found.gene_totals[both])):
        return [f"{reference.file} does not seem to hold mean counts: {cause}. {_CURE}"]
    usual = pd.Series(levels.mean(axis=1))
    if len(names) < _FEWEST_GENES_COMPARED or usual.nunique() < len(names) / 4:
        return []
    unrelated = [
        name
        for name, seen in zip(found.seen.index, found.seen.to_numpy(), strict=True)
        if len(np.unique(seen)) > 10 and _are_unrelated(usual, pd.Series(seen))
    ]
    scaled = ", and that the signatures are not fold changes or scores" * is_given
    return [
        f"Section {listing(unrelated)}: the genes that are common there are not those that are common in "
        f"{reference.file}, even roughly. Check that each matrix has its own list of genes, in the right order{scaled}."
    ] * bool(unrelated)


def _are_unrelated(in_reference: pd.Series, in_section: pd.Series) -> bool:
    """The gene filter keeps a gene that is rare in the reference only if it is common in the sections, which cancels
    the correlation. So the reference's commoner half is asked too."""
    pairs = pd.concat([in_reference, in_section], axis="columns")
    parts = pairs, pairs[in_reference > in_reference.median()]
    return not any(part.corr("spearman").iloc[0, 1] >= _UNRELATED for part in parts)


def _of_no_counts(reference: ReferenceOverview, shared: np.ndarray) -> str:
    """Markers, medians, a heat map's values, sums over cells, or a column that is no cell type."""
    if len(values := np.unique(shared)) <= 3:
        return f"it has only the values {', '.join(f'{value:g}' for value in values)}, as a list of markers does"
    if (2 * values == np.rint(2 * values)).all() and np.mean(shared <= 2) > 0.75:
        return "its values are whole numbers or halves, and mostly 2 or less, as medians and rounded means are"
    expressed = shared[shared.any(axis=1)]
    for name, of_gene in (("largest value", expressed.max(axis=1)), ("sum", expressed.sum(axis=1))):
        if np.isclose(of_gene, np.median(of_gene), rtol=0.01, atol=0).mean() > 0.9:
            return f"the {name} is the same for every gene, so each gene was scaled by itself"
    totals = reference.levels.sum(axis=0)
    if totals.max() > 1.5 * totals.min() and values[-1] >= 100 and (values == np.rint(values)).all():
        return (
            f"its columns add up to between {totals.min():,.0f} and {totals.max():,.0f}, and look like sums over each "
            "type's cells, not yet divided by their number"
        )
    if (is_odd := totals > _MOST_TIMES_USUAL * np.median(totals)).any():
        return (
            f"the column {listing(np.array(reference.cell_types)[is_odd])} adds up to over {_MOST_TIMES_USUAL} times "
            "as much as the others. If it is no cell type, delete it"
        )
    return ""


def _flattened(shared: np.ndarray, gene_totals: np.ndarray) -> str:
    """Logarithms, shares of cells and ranks all keep the commonest genes from standing out."""
    n_top = max(5, len(shared) // 200)
    if len(shared) < 2 * n_top or (in_sections := _tail(gene_totals, n_top, 2)) <= 0.5:
        return ""
    is_flat = _tail(shared.mean(axis=1), n_top, 2) < _FLAT_AGAINST_SECTIONS * in_sections
    if not is_flat or _tail(shared.ravel(), max(3, shared.size // 2000), 4) >= _FLAT:
        return ""
    kinds = (
        "log-normalised values or shares" if shared.max() < LARGEST_LOGARITHM else "ranks, square roots or percentages"
    )
    return (
        f"its values end at {shared.max():.3g}, and its commonest genes stand out far less than the sections' do. They "
        f"look like {kinds} of cells"
    )


def _tail(values: np.ndarray, n_top: int, at_least_one_in: int) -> float:
    """How far the largest values stand above one that is 20 times further down, as a logarithm."""
    values = np.sort(values[values > 0])[::-1]
    return float(np.log(values[:n_top].mean() / values[min(len(values) // at_least_one_in, 20 * n_top)]))

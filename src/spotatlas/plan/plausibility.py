"""Warn where the signatures cannot be mean counts, or have nothing to do with the sections' counts.

The limits lie between what the true means of twelve public data sets give and what their logarithms give.
"""

import numpy as np
import pandas as pd

from spotatlas.config.limits import MIN_SHARED_GENES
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


def plausibility_warnings(reference: ReferenceOverview, names: list[str], found: Survey) -> list[str]:
    levels = reference.levels_of(names)
    if reference.origin.method == "given" and (cause := _cause(reference, levels, found.gene_totals)):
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


def _cause(reference: ReferenceOverview, shared: np.ndarray, gene_totals: np.ndarray) -> str:
    """`shared` has the rows of the genes that the sections have, and so no row of totals."""
    both = shared.any(axis=1) & (gene_totals > 0)
    if not both.any():
        return ""
    return (
        _of_few_values(shared)
        or _scaled_by_gene(shared)
        or _odd_column(reference.levels, shared[both], np.array(reference.cell_types))
        or _compressed(shared[both], gene_totals[both])
        or _summed(reference.levels)
    )


def _of_few_values(table: np.ndarray) -> str:
    if len(values := np.unique(table)) <= 3:
        return f"it has only the values {', '.join(f'{value:g}' for value in values)}, as a list of markers does"
    is_coarse = (2 * table == np.rint(2 * table)).all() and np.mean(table == 0) > 0.25 and np.mean(table <= 2) > 0.75
    if is_coarse and len(table) >= _FEWEST_GENES_COMPARED:
        return "its values are whole numbers or halves, and mostly 2 or less, as medians and rounded means are"
    return ""


def _scaled_by_gene(table: np.ndarray) -> str:
    expressed = table[table.any(axis=1)]
    for name, of_gene in (("largest value", expressed.max(axis=1)), ("sum", expressed.sum(axis=1))):
        if np.mean(np.abs(of_gene / np.median(of_gene) - 1) < 0.01) > 0.9:
            return f"the {name} is the same for every gene, so each gene was scaled by itself"
    return ""


def _odd_column(table: np.ndarray, shared: np.ndarray, types: np.ndarray) -> str:
    """A column that is no cell type, or that comes from another table than the rest."""
    totals, unlike = table.sum(axis=0), "is unlike the others"
    _, first, which = np.unique(shared.T, axis=0, return_index=True, return_inverse=True)
    if len(copies := np.setdiff1d(np.arange(len(types)), first)):
        return f"the column '{types[copies[0]]}' is a copy of '{types[first[which.ravel()[copies[0]]]]}'. Delete one"
    rest = shared.sum(axis=1, keepdims=True) - shared
    apart = np.abs(shared * rest.sum(axis=0) - rest * shared.sum(axis=0)).sum(axis=0)
    signs = {
        "is the sum or the mean of the others": apart < 0.002 * shared.sum(axis=0) * rest.sum(axis=0),
        "holds only 0 and 1": np.isin(shared, (0, 1)).all(axis=0),
    }
    for total in (1e4, 1e6):
        off = np.abs(totals / total - 1)
        signs[f"{unlike}: it is scaled to a total of {total:,.0f}"] = (off < 1e-5) & (off > 0.05).any()
    if not _are_whole(table):
        signs[f"{unlike}: it adds up to over {_MOST_TIMES_USUAL} times as much"] = (
            totals > _MOST_TIMES_USUAL * np.median(totals)
        )
    if (np.count_nonzero(shared, axis=0) >= MIN_SHARED_GENES / 2).all():
        tails = np.array([_tail(column, _n_top(shared), 2) for column in shared.T])
        signs[f"{unlike}: its commonest genes hardly stand out, as with logarithms"] = tails < 0.3 * np.median(tails)
    found = (f"the column {listing(types[odd])} {sign}" for sign, odd in signs.items() if odd.any())
    return next((f"{sign}. If it is no cell type, delete it" for sign in found), "")


def _compressed(shared: np.ndarray, gene_totals: np.ndarray) -> str:
    n_top, largest = _n_top(shared), shared.max(initial=0)
    if len(shared) < 2 * n_top or (in_sections := _tail(gene_totals, n_top, 2)) <= 0.5:
        return ""
    against_sections = _tail(shared.mean(axis=1), n_top, 2) / in_sections
    by_itself = _tail(shared.ravel(), max(3, shared.size // 2000), 4)
    is_flat = (against_sections < 0.72 and by_itself < 1.5) or (against_sections < 0.85 and by_itself < 1.05)
    flat = f"its values end at {largest:.3g}, and its commonest genes stand out far less than the sections' do"
    if is_flat and largest < LARGEST_LOGARITHM:
        return f"{flat}. They look like {'shares of cells, or ' * bool(largest <= 1)}log-normalised values"
    if is_flat and against_sections < 0.6 and largest <= 100 and by_itself < 0.3:
        return f"{flat}. They look like percentages of cells"
    if is_flat and against_sections < 0.65:
        return f"{flat}. They look like ranks, square roots, or sums of logarithms"
    if _breadth(shared.mean(axis=1)) < 0.22 * _breadth(gene_totals):
        return "common genes have about the same values as rare ones, as with fold changes or scores"
    return ""


def _summed(table: np.ndarray) -> str:
    totals = table.sum(axis=0)
    spread = totals.max() / totals.min()
    if spread > 200 or (spread > 1.5 and table.max() >= 100 and _are_whole(table)):
        return (
            f"its columns add up to between {totals.min():,.0f} and {totals.max():,.0f}, and look like sums over each "
            "type's cells, not yet divided by their number"
        )
    return ""


def _are_whole(table: np.ndarray) -> bool:
    return bool((table == np.rint(table)).all())


def _n_top(table: np.ndarray) -> int:
    return max(5, len(table) // 200)


def _breadth(values: np.ndarray) -> float:
    return float(np.subtract(*np.log(np.percentile(values, [75, 25]))))


def _tail(values: np.ndarray, n_top: int, at_least_one_in: int) -> float:
    """How far the largest values stand above one that is 20 times further down, as a logarithm."""
    values = np.sort(values[values > 0])[::-1]
    return float(np.log(values[:n_top].mean() / values[min(len(values) // at_least_one_in, 20 * n_top)]))

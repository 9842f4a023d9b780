"""Which of the reference's genes are worth fitting."""

import numpy as np

from spotatlas.config import Genes

LEAST_COUNTS = 50  # in the cells of one type
_FEWEST_GENES, _MARKERS_KEPT = 1000, 50


def passes_filter(n_detected: np.ndarray, totals: np.ndarray, n_cells: int, settings: Genes) -> np.ndarray:
    """cell2location's `filter_genes`. It compares logarithms, and so must this to break ties the same way."""
    with np.errstate(divide="ignore", invalid="ignore"):
        common = np.log10(n_detected) > np.log10(n_cells * settings.cell_percentage_cutoff2)
        seen = np.log10(n_detected) > np.log10(settings.cell_count_cutoff)
        strong = np.log10(totals / n_detected) > np.log10(settings.nonz_mean_cutoff)
    return common | (seen & strong)


def is_well_measured(by_type: np.ndarray, among: np.ndarray) -> np.ndarray:
    """From the summed counts of types x genes. A signature that rests on a few counts is mostly chance, and thousands
    of such genes blur similar types into each other. A type with few cells keeps its best markers all the same."""
    best = by_type.max(axis=0) * among
    is_kept = best >= min(LEAST_COUNTS, np.sort(best)[-_FEWEST_GENES:][0])
    shares = by_type / by_type.sum(axis=1, keepdims=True).clip(1)
    for marking in by_type * among * (shares > 2 * np.sort(shares, axis=0)[-2]):
        top = np.argsort(-marking, kind="stable")[:_MARKERS_KEPT]
        is_kept[top[marking[top] > 0]] = True
    return is_kept

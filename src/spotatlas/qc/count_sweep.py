"""The one loop over a block's non-zero counts. The zeros need none: sums over them follow from the model's factors."""

from typing import NamedTuple

import numpy as np

from spotatlas.core.compiled import aligned_zeros, compiled
from spotatlas.qc.blocks import SpotBlock

_LANES = 32  # types are padded to a multiple, so that the compiler's vector loop leaves no rest
_CACHED_ENTRIES = 2**14  # genes x types that are worked on at a time


class SweptCounts(NamedTuple):
    rates: np.ndarray  # the model's, at each non-zero count
    by_type: np.ndarray  # types x genes: the counts, shared out in the model's proportions
    by_gene: np.ndarray
    by_spot: np.ndarray


def sweep_counts(block: SpotBlock) -> SweptCounts:
    counts, (n_types, n_genes) = block.counts, block.profiles.shape
    width = -(-n_types // _LANES) * _LANES
    abundance, profiles, ratios = (
        aligned_zeros(rows, width, np.float32) for rows in (counts.shape[0], n_genes, n_genes)
    )
    abundance[:, :n_types], profiles[:, :n_types] = block.abundance, block.profiles.T
    floor = block.background + np.finfo(np.float32).tiny
    sums = np.empty(counts.nnz, np.float32), np.zeros(n_genes), np.zeros(counts.shape[0])
    _sweep(counts.indptr, counts.indices, counts.data, abundance, profiles, floor, ratios, *sums)
    return SweptCounts(sums[0], (ratios * profiles)[:, :n_types].T, *sums[1:])


@compiled(fastmath=True)
def _sweep(
    pointers: np.ndarray,
    genes: np.ndarray,
    values: np.ndarray,
    abundance: np.ndarray,
    profiles: np.ndarray,
    floor: np.ndarray,
    ratios: np.ndarray,
    rates: np.ndarray,
    by_gene: np.ndarray,
    by_spot: np.ndarray,
) -> None:
    """A band of genes at a time. If a row's genes are not in order, a later band takes those that were passed over."""
    n_genes, width = profiles.shape
    band, cursors = max(1, _CACHED_ENTRIES // width), pointers[:-1].copy()
    for end in range(band, n_genes + band, band):
        for spot in range(len(cursors)):
            first, last = np.uint64(cursors[spot]), np.uint64(cursors[spot])
            while last < pointers[spot + 1] and genes[last] < end:
                last += np.uint64(1)
            cursors[spot] = last
            for at in range(first, last):
                gene, rate = np.uint32(genes[at]), np.float32(0)
                for k in range(width):
                    rate += abundance[spot, k] * profiles[gene, k]
                rates[at] = rate + floor[gene]
                by_gene[gene] += values[at]
                by_spot[spot] += values[at]
            for at in range(first, last):
                gene, ratio = np.uint32(genes[at]), np.float32(values[at]) / rates[at]
                for k in range(width):
                    ratios[gene, k] += ratio * abundance[spot, k]

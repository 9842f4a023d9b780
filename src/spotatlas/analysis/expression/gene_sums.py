"""The one loop over a section's non-zero counts that its estimates of expression need."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from spotatlas.core.compiled import aligned_zeros, compiled

_LANES = 16  # factors are padded to a multiple, so that the compiler's vector loop leaves no rest
_CACHED_ENTRIES = 2**15  # genes x factors that are worked on at a time


class GeneSums(NamedTuple):
    """Over the spots."""

    weighted: np.ndarray  # factors x genes: of the counts times each factor
    counts: np.ndarray
    squares: np.ndarray  # of count * (count - 1)


def sum_by_gene(blocks: Iterable[sparse.csr_matrix], factors: np.ndarray) -> GeneSums:
    """`factors` has a row for each row of the blocks."""
    width, start = -(-factors.shape[1] // _LANES) * _LANES, 0
    padded = aligned_zeros(len(factors), width, float)
    padded[:, : factors.shape[1]] = factors
    for block in blocks:
        if not start:
            weighted, plain = aligned_zeros(block.shape[1], width, float), np.zeros((block.shape[1], 2))
        _add(block.indptr, block.indices, block.data, padded[start : start + block.shape[0]], weighted, plain)
        start += block.shape[0]
    return GeneSums(weighted[:, : factors.shape[1]].T.copy(), plain[:, 0], plain[:, 1])


@compiled(fastmath=True)
def _add(
    pointers: np.ndarray,
    genes: np.ndarray,
    values: np.ndarray,
    factors: np.ndarray,
    weighted: np.ndarray,
    plain: np.ndarray,
) -> None:
    """A band of genes at a time. If a row's genes are not in order, a later band takes those that were passed over."""
    n_genes, width = weighted.shape
    band, cursors = max(1, _CACHED_ENTRIES // width), pointers[:-1].copy()
    for end in range(band, n_genes + band, band):
        for spot in range(len(factors)):
            at = np.uint64(cursors[spot])
            while at < pointers[spot + 1] and genes[at] < end:
                gene, value = np.uint32(genes[at]), np.float64(values[at])
                for k in range(width):
                    weighted[gene, k] += value * factors[spot, k]
                plain[gene, 0] += value
                plain[gene, 1] += value * (value - 1)
                at += np.uint64(1)
            cursors[spot] = at

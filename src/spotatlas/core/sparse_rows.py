"""Compressed sparse rows that come from a file, in blocks of bounded size."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from spotatlas.core.reading import require

BLOCK_ENTRIES = 4_000_000


def compressed_rows(data: np.ndarray, indices: np.ndarray, pointers: np.ndarray, width: int) -> sparse.csr_matrix:
    """From a file's three arrays, which SciPy would follow out of bounds."""
    require(data.dtype.kind in "iuf" and indices.dtype.kind in "iuf", "its entries are not numbers")
    is_ordered = len(pointers) and pointers[0] == 0 and (np.diff(pointers) >= 0).all()
    require(is_ordered and data.shape == indices.shape == (pointers[-1],), "its index does not fit its entries")
    require(not len(indices) or 0 <= indices.min() <= indices.max() < width, "an entry lies outside the matrix")
    return sparse.csr_matrix((computable(data), indices, pointers), shape=(len(pointers) - 1, width))


def row_sums(counts: sparse.csr_matrix) -> np.ndarray:
    """Of counts in int32, as int64. SciPy's own sum first widens every entry."""
    if int(counts.data.max(initial=0)) * int(np.diff(counts.indptr).max(initial=0)) < 2**31:
        return (counts @ np.ones(counts.shape[1], np.int32)).astype(np.int64)
    return counts @ np.ones(counts.shape[1], np.int64)


def spans(pointers: np.ndarray, most: int = BLOCK_ENTRIES) -> Iterator[tuple[int, int]]:
    """Cut a compressed axis into consecutive ranges of at most `most` entries, or of one line if it is longer."""
    start = 0
    while start < len(pointers) - 1:
        stop = max(start + 1, int(np.searchsorted(pointers, pointers[start] + most, side="right")) - 1)
        yield start, stop
        start = stop


def computable(values: np.ndarray) -> np.ndarray:
    """SciPy has no half floats and no foreign byte order, and narrow integers overflow when added."""
    if values.dtype.kind == "f":
        return values.astype(np.float32 if values.itemsize <= 4 else np.float64, copy=False)
    return values.astype(np.int32 if np.can_cast(values.dtype, np.int32) else np.int64, copy=False)

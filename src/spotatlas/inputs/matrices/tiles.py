"""Count matrices on disk, read in tiles of bounded size whichever way they are stored."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.config.limits import MAX_GENES
from spotatlas.core.errors import UserError
from spotatlas.core.reading import reading, require
from spotatlas.core.sparse_rows import BLOCK_ENTRIES, compressed_rows, computable, spans

TILE_ENTRIES = BLOCK_ENTRIES
_CACHED_ENTRIES = 2**19  # each pass over a tile this small finds it in the processor's cache
_SAMPLE_WINDOWS = 64
_WINDOW_ENTRIES = 2_000


class Tile(NamedTuple):
    """Some entries of consecutive rows, at the matrix's full width. A matrix is the sum of its tiles."""

    first_row: int
    values: sparse.csr_matrix
    rows_done: int = 0
    """No later tile has entries in the rows before this one."""

    @property
    def rows(self) -> slice:
        return slice(self.first_row, self.first_row + self.values.shape[0])


class Matrix(Protocol):
    """Spots or cells in rows, genes in columns."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def tiles(self) -> Iterator[Tile]: ...


class Layer(NamedTuple):
    """A part of a matrix that was stored with a list of genes of its own."""

    name: str
    rows: np.ndarray
    genes: np.ndarray
    """Like `rows`, a mask over the whole matrix."""


@dataclass(frozen=True)
class CountSlot:
    slot: str
    """What to call the matrix in a message."""
    matrix: Matrix
    genes: pd.DataFrame
    """`symbol` and `id`, indexed by column of the matrix. Antibodies and other features are left out."""
    layers: list[Layer] = field(default_factory=list)

    @classmethod
    def checked(cls, file: Path, slot: str, matrix: Matrix, genes: pd.DataFrame) -> Self:
        if genes.empty:
            raise UserError(f"{file} has no features of the type 'Gene Expression'. Give the RNA counts.")
        if len(genes) > MAX_GENES:
            raise UserError(
                f"{file} has {len(genes):,} genes, and the limit is {MAX_GENES:,}. Save it with its RNA only, and "
                "check that genes and cells are not swapped."
            )
        return cls(slot, matrix, genes)


@dataclass(frozen=True)
class SparseMatrix:
    """A group of `data`, `indices` and `indptr`, which are arrays of HDF5, Zarr or NumPy."""

    file: Path
    group: Any
    shape: tuple[int, int]
    by_column: bool = False
    tile_entries: int = TILE_ENTRIES

    def tiles(self) -> Iterator[Tile]:
        n_lines, width = self.shape[::-1] if self.by_column else self.shape
        with reading(self.file, "a count matrix"):
            data, indices, pointers = self._array("data"), self._array("indices"), self._array("indptr")[:]
            pointers = pointers.astype(np.int64)
            is_ordered = (np.diff(pointers, prepend=0) >= 0).all()
            require(len(pointers) == n_lines + 1 and is_ordered, "its index does not fit its shape")
            for start, stop in spans(
                pointers, self.tile_entries if self.by_column else min(self.tile_entries, _CACHED_ENTRIES)
            ):
                entries = slice(pointers[start], pointers[stop])
                own = pointers[start : stop + 1] - pointers[start]
                # A tile may be changed, so it must not be a view of a notebook's matrix.
                arrays = [np.require(array[entries], requirements=["O", "W"]) for array in (data, indices)]
                lines = compressed_rows(arrays[0], arrays[1], own, width)
                if self.by_column:
                    rows = lines.T.tocsr()
                    yield Tile(0, sparse.csr_matrix((rows.data, rows.indices + start, rows.indptr), shape=self.shape))
                else:
                    yield Tile(start, lines, stop)

    def sample(self) -> np.ndarray:
        """Non-zero values from all over the matrix."""
        with reading(self.file, "a count matrix"):
            data = self._array("data")
            starts = range(0, data.shape[0] + 1, max(_WINDOW_ENTRIES, data.shape[0] // _SAMPLE_WINDOWS))
            values = np.concatenate([data[start : start + _WINDOW_ENTRIES] for start in starts])
        return values[values != 0]

    def _array(self, key: str) -> Any:
        node = self.group.get(key)
        require(getattr(node, "ndim", 0) == 1 and node.dtype.kind in "iuf", f"it has no {key}")
        return node


@dataclass(frozen=True)
class DenseMatrix:
    file: Path
    dataset: Any
    tile_entries: int = TILE_ENTRIES

    @property
    def shape(self) -> tuple[int, int]:
        return self.dataset.shape

    def tiles(self) -> Iterator[Tile]:
        n_rows, n_genes = self.shape
        # Whole chunks, so that none is decompressed twice.
        chunk_rows, chunk_columns = getattr(self.dataset, "chunks", None) or (1, n_genes)
        height = max(1, self.tile_entries // (n_genes * chunk_rows)) * chunk_rows
        width = max(1, self.tile_entries // (height * chunk_columns)) * chunk_columns
        with reading(self.file, "a count matrix"):
            for top in range(0, n_rows, height):
                for left in range(0, n_genes, width):
                    dense = computable(self.dataset[top : top + height, left : left + width])
                    filled = dense != 0
                    places = np.flatnonzero(filled)
                    columns = places.astype(np.int32) % dense.shape[1] + left
                    pointers = np.concatenate([[0], np.count_nonzero(filled, axis=1).cumsum()])
                    shape = (len(dense), n_genes)
                    yield Tile(top, sparse.csr_matrix((dense.ravel()[places], columns, pointers), shape=shape))

    def sample(self) -> np.ndarray:
        """Non-zero values from all over the matrix."""
        n_rows = self.shape[0]
        with reading(self.file, "a count matrix"):
            values = np.concatenate([self.dataset[row] for row in range(0, n_rows, max(1, n_rows // 16))])
        return values[values != 0]

"""R's matrices of genes x cells, in tiles of cells."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

from spotatlas.core.reading import reading, require
from spotatlas.core.sparse_rows import compressed_rows, spans
from spotatlas.inputs.matrices.tiles import TILE_ENTRIES, Tile
from spotatlas.inputs.r_objects.values import EXPORT, KIND, RValue


def shape_of(value: RValue) -> tuple[int, int]:
    """Cells x genes, or zeros if it is no matrix."""
    sizes = (value["Dim"] or value["dim"]).numbers()
    return (int(sizes[1]), int(sizes[0])) if len(sizes) == 2 else (0, 0)


@dataclass(frozen=True)
class RMatrix:
    file: Path
    value: RValue

    def __post_init__(self) -> None:
        is_known = self.value.is_numbers or self.value.kind in ("dgCMatrix", "dgRMatrix", "dgTMatrix", "dgeMatrix")
        require(is_known, f"its counts are of the class {self.value.kind or 'unknown'}, and may lie in another file")

    @property
    def shape(self) -> tuple[int, int]:
        return shape_of(self.value)

    def tiles(self) -> Iterator[Tile]:
        by_class = {"dgCMatrix": self._by_cell, "dgRMatrix": self._by_entry, "dgTMatrix": self._by_entry}
        with reading(self.file, KIND, EXPORT):
            yield from by_class.get(self.value.kind, self._dense)()

    def _by_cell(self) -> Iterator[Tile]:
        pointers = self.value["p"].numbers().astype(np.int64)
        is_ordered = len(pointers) == self.shape[0] + 1 and (np.diff(pointers, prepend=0) >= 0).all()
        require(is_ordered, "its index does not fit its shape")
        ranges = list(spans(pointers))
        lengths = [pointers[stop] - pointers[start] for start, stop in ranges]
        pieces = zip(ranges, self.value["x"].pieces(lengths), self.value["i"].pieces(lengths), strict=True)
        for (start, stop), data, genes in pieces:
            own = pointers[start : stop + 1] - pointers[start]
            yield Tile(start, compressed_rows(data, genes, own, self.shape[1]))

    def _by_entry(self) -> Iterator[Tile]:
        cells, data = self.value["j"].numbers(), self.value["x"].numbers()
        lengths = np.diff(self.value["p"].numbers()).astype(int)
        genes = self.value["i"].numbers() if self.value["i"] else np.repeat(np.arange(len(lengths)), lengths)
        inside = all(((at >= 0) & (at < size)).all() for at, size in zip((cells, genes), self.shape, strict=True))
        require(inside and len(cells) == len(genes) == len(data), "an entry lies outside the matrix")
        whole = sparse.csr_matrix((data, (cells, genes)), shape=self.shape)
        for start, stop in spans(whole.indptr):
            yield Tile(start, whole[start:stop])

    def _dense(self) -> Iterator[Tile]:
        n_cells, n_genes = self.shape
        tops = range(0, n_cells, max(1, TILE_ENTRIES // n_genes))
        lengths = [min(tops.step, n_cells - top) * n_genes for top in tops]
        for top, values in zip(tops, (self.value["x"] or self.value).pieces(lengths), strict=True):
            yield Tile(top, sparse.csr_matrix(values.reshape(-1, n_genes)))


@dataclass(frozen=True)
class JoinedLayers:
    """Seurat 5's layers as one matrix. Each comes with the ascending rows and columns that it fills."""

    shape: tuple[int, int]
    layers: list[tuple[RMatrix, np.ndarray, np.ndarray]]

    def tiles(self) -> Iterator[Tile]:
        for matrix, rows, columns in self.layers:
            for tile in matrix.tiles():
                own, values = rows[tile.rows], tile.values
                pointers = np.zeros(own[-1] - own[0] + 2, dtype=np.int64)
                pointers[own - own[0] + 1] = np.diff(values.indptr)
                arrays = values.data, columns[values.indices], pointers.cumsum()
                yield Tile(int(own[0]), sparse.csr_matrix(arrays, shape=(len(pointers) - 1, self.shape[1])))

"""Put a matrix's rows in another order in bounded memory: a large one goes by way of scratch files."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import sparse

from spotatlas.inputs.matrices.tiles import Tile

# Spots x genes of one bucket, which bounds its memory even if no count is zero.
BUCKET_CELLS = 16_000_000
HELD_ENTRIES = 60_000_000  # stay in memory at about 3 bytes each, which is enough for most single sections


class Spool:
    """Deals tiles into buckets of consecutive output rows. Each list in `orders` is one output: its rows, in order."""

    def __init__(
        self,
        folder: Path,
        orders: list[np.ndarray],
        *,
        n_rows: int,
        n_genes: int,
        bucket_cells: int = BUCKET_CELLS,
        held_entries: int = HELD_ENTRIES,
    ) -> None:
        self._folder = folder
        self._n_genes = n_genes
        self._bucket = np.full(n_rows, -1)
        self._place = np.zeros(n_rows, dtype=np.int64)
        self._heights: list[int] = []
        self._buckets_of: list[range] = []
        height = max(1, bucket_cells // n_genes)
        for order in orders:
            first = len(self._heights)
            buckets, self._place[order] = np.divmod(np.arange(len(order)), height)
            self._bucket[order] = first + buckets
            self._heights += np.bincount(buckets).tolist()
            self._buckets_of.append(range(first, len(self._heights)))
        self._held: list[list[list[np.ndarray]]] = [[] for _ in self._heights]
        self._n_written, self._room = np.zeros(len(self._heights), dtype=np.int64), held_entries

    def add(self, tile: Tile) -> None:
        buckets, places = self._bucket[tile.rows], self._place[tile.rows]
        lengths = np.diff(tile.values.indptr)
        wanted = np.flatnonzero((buckets >= 0) & (lengths > 0))
        wanted = wanted[np.lexsort((places[wanted], buckets[wanted]))]
        for rows in np.split(wanted, np.flatnonzero(np.diff(buckets[wanted])) + 1) if len(wanted) else []:
            bucket, is_whole = buckets[rows[0]], np.array_equal(rows, np.flatnonzero(lengths))
            piece = tile.values if is_whole else tile.values[rows]
            genes = piece.indices.astype(np.min_scalar_type(self._n_genes))
            counts = piece.data.astype(np.min_scalar_type(piece.data.max()))
            arrays = [places[rows], lengths[rows], genes, counts]
            if self._room >= piece.nnz:
                self._room -= piece.nnz
                self._held[bucket].append(arrays)
                continue
            with (self._folder / str(bucket)).open("ab") as file:
                for array in arrays:
                    np.save(file, array)
            self._n_written[bucket] += 1

    def drain(self, output: int) -> Iterator[sparse.csr_matrix]:
        """One output's rows, in consecutive blocks. They can be taken once."""
        return (self._take(bucket) for bucket in self._buckets_of[output])

    def _take(self, bucket: int) -> sparse.csr_matrix:
        shape = (self._heights[bucket], self._n_genes)
        pieces, self._held[bucket] = self._held[bucket], []
        self._room += sum(len(data) for *_, data in pieces)
        if self._n_written[bucket]:
            path = self._folder / str(bucket)
            with path.open("rb") as file:
                pieces += [[np.load(file) for _ in range(4)] for _ in range(self._n_written[bucket])]
            path.unlink()
        if not pieces:
            return sparse.csr_matrix(shape, dtype=np.uint8)
        places, lengths, indices, data = map(np.concatenate, zip(*pieces, strict=True))
        parts = sparse.csr_matrix((data, indices, np.append(0, lengths.cumsum())), shape=(len(places), self._n_genes))
        # A row comes in several parts if the matrix was stored by column. Side by side, they are that row.
        if (np.diff(places) < 0).any():
            parts = parts[np.argsort(places, kind="stable")]
        ends = np.append(0, np.bincount(places, minlength=shape[0]).cumsum())
        block = sparse.csr_matrix((parts.data, parts.indices, parts.indptr[ends]), shape=shape)
        if len(places) > len(np.unique(places)):
            block = block.astype(np.int32)  # Matrix Market may list an entry twice, and the two are added
            block.sum_duplicates()
        return block

"""The counts of a chunk as they stay on the training device: a table of single bytes, and a list of the rest."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch

from spotatlas.core.compiled import compiled
from spotatlas.engine.kernels.histogram import Histogram
from spotatlas.engine.kernels.layout import GeneLayout, SparseRows, as_int32
from spotatlas.engine.kernels.sweep import TILE_GENES, Factors, Part

Array = np.ndarray
LARGEST_STORED = 255
_COMMON_COUNTS = 32  # counts below this are tallied in a table; the rare others are sorted


class Counts:
    """Spots x genes, section after section, with the genes in the layout's order.

    `table` holds the layout's dense genes, capped at LARGEST_STORED. What it lacks is in the `listed_*` arrays, as CSR.
    `histogram` has the counts above 1, with the genes in their first order.
    """

    def __init__(
        self,
        sections: Iterable[Iterable[SparseRows]],
        *,
        sizes: Sequence[int],
        layout: GeneLayout,
        device: torch.device,
        mapper: Callable[[Any, Any], Iterable[Any]] = map,  # of the sections, which may be stored side by side
    ) -> None:
        self.layout, self.device, self.n_genes = layout, device, len(layout.order)
        self.starts = np.cumsum([0, *sizes])
        self.section = torch.as_tensor(np.repeat(np.arange(len(sizes)), sizes), device=device)
        self.table = torch.zeros((sum(sizes), layout.dense_tiles * TILE_GENES), dtype=torch.uint8, device=device)
        self._column = np.argsort(layout.order).astype(np.int32)

        tallies, listed = zip(*mapper(lambda each: self._store_section(*each), list(enumerate(sections))), strict=True)
        slot, count, occurrences = np.hstack(tallies)
        self.histogram = Histogram(slot, count, occurrences, device)
        lengths, genes, counts = map(np.concatenate, zip(*chain(*listed), strict=True))
        self.listed_starts = torch.as_tensor(np.append(0, lengths.cumsum()), device=device)
        self.listed_genes = torch.as_tensor(genes, device=device)
        self.listed_counts = torch.as_tensor(counts, device=device)

    @property
    def whole(self) -> Part:
        sizes, n_tiles = np.diff(self.starts), len(self.layout.importance)
        spots = np.column_stack([self.starts[:-1], sizes, np.ones_like(sizes)])
        return Part(spots, np.arange(n_tiles), np.ones(n_tiles, np.float32))

    def random_factors(self, n_types: int) -> Factors:
        """For a trial of a kernel."""
        n_spots, n_sections, width = len(self.table), len(self.starts) - 1, len(self.layout.importance) * TILE_GENES
        generator = torch.Generator(self.device).manual_seed(0)
        shapes = (n_spots, n_types), (n_spots,), (width,), (n_sections, width), (n_sections, width)
        return Factors(*(torch.rand(shape, generator=generator, device=self.device) + 0.1 for shape in shapes))

    def _store_section(self, section: int, blocks: Iterable[SparseRows]) -> tuple[Array, list[tuple[Array, ...]]]:
        """Return three rows (a slot of the histogram, a count, and how often it occurs there) and each block's list."""
        start, listed = self.starts[section], []
        common, rare = np.zeros((self.n_genes, _COMMON_COUNTS), np.int32), [np.empty(0, np.int64)]
        for block in blocks:
            rows = np.zeros((len(block.indptr) - 1, self.table.shape[1]), np.uint8)
            *others, rare_pairs = _store(block.indptr.astype(np.int64), *as_int32(block), self._column, rows, common)
            self.table[start : start + len(rows)] = torch.from_numpy(rows)
            listed.append(tuple(others))
            rare.append(rare_pairs)
            start += len(rows)
        gene, count = np.nonzero(common)
        pairs, occurrences = np.unique(np.concatenate(rare), return_counts=True)
        of_rare = np.stack([*np.divmod(pairs, 2**32), occurrences])
        tally = np.hstack([np.stack([gene, count, common[gene, count]]), of_rare])
        tally[0] += section * self.n_genes
        return tally[:, tally[1] > 1], listed


@compiled
def _store(
    indptr: Array, genes: Array, counts: Array, column: Array, rows: Array, common: Array
) -> tuple[Array, Array, Array, Array]:
    """Fill `rows` and `common`. Return each row's number of listed counts, their columns and values, and each rare
    count with its gene in the upper half."""
    lengths, rare = np.zeros(len(rows), np.int64), np.empty(len(genes), np.int64)
    columns, values = np.empty(len(genes), np.int32), np.empty(len(genes), np.float32)
    n_listed = n_rare = 0
    for row in range(len(rows)):
        for i in range(indptr[row], indptr[row + 1]):
            gene, count, place = genes[i], counts[i], column[genes[i]]
            if count < _COMMON_COUNTS:
                common[gene, count] += 1
            else:
                rare[n_rare] = np.int64(gene) * 2**32 + count
                n_rare += 1
            if place < rows.shape[1]:
                rows[row, place] = min(count, LARGEST_STORED)
                count -= LARGEST_STORED
            if count > 0:
                columns[n_listed], values[n_listed] = place, count
                lengths[row] += 1
                n_listed += 1
    return lengths, columns[:n_listed].copy(), values[:n_listed].copy(), rare[:n_rare].copy()

"""The CPU kernel: it shares the spots out among the threads, which run cpu_table.py and cpu_list.py."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from spotatlas.engine.kernels.counts import Counts
from spotatlas.engine.kernels.cpu_list import BLOCK_SPOTS, by_block_and_gene, sweep_list
from spotatlas.engine.kernels.cpu_table import sweep_section
from spotatlas.engine.kernels.cpu_threads import in_shares
from spotatlas.engine.kernels.simd import LANES
from spotatlas.engine.kernels.sweep import TILE_GENES, Factors, Part, Sweep, Wanted

Arrays = tuple[np.ndarray, ...]
_LEAST_ENTRIES = 2**16  # for which waking a thread pays


class CpuKernel:
    name = "numba"

    def __init__(self, counts: Counts, signatures: Tensor) -> None:
        """`signatures` is genes x types, laid out like the counts."""
        self._table, n_types = counts.table.numpy(), signatures.shape[1]
        # Each product reads the signatures in the order that it needs: LANES genes at a time, or gene by gene.
        self._panels = signatures.view(-1, LANES, n_types).transpose(1, 2).flatten().numpy()
        self._by_gene = F.pad(signatures, (0, -n_types % LANES)).flatten().numpy()

        starts, genes = counts.listed_starts.numpy(), counts.listed_genes.numpy()
        tops = [np.arange(*section, BLOCK_SPOTS) for section in pairwise(counts.starts)]
        edges, n_blocks = np.concatenate([*tops, counts.starts[-1:]]), np.array([len(own) for own in tops])
        of_listed, self._offsets = signatures[: genes.max(initial=0) + 1], tuple(range(0, n_types + 1, LANES))
        self._listed = (
            starts,
            edges,
            *by_block_and_gene(starts, genes, counts.listed_counts.numpy(), edges, len(of_listed)),
        )
        self._blocks = np.column_stack([n_blocks.cumsum() - n_blocks, n_blocks, np.ones_like(n_blocks)])
        self._by_listed_gene = F.pad(of_listed, (0, len(self._offsets) * LANES - n_types)).flatten().numpy()

    def add_part(self, out: Sweep, factors: Factors, part: Part, wanted: Wanted) -> None:
        signatures, flags = (self._panels, self._by_gene), tuple(wanted)

        def sweep(own: Arrays, gradients: Arrays, spots: tuple[int, ...]) -> float:
            return sweep_section(self._table, signatures, own, gradients, spots, part.tiles, part.weights, flags)

        _by_section(sweep, out, factors, part.spots, least=_LEAST_ENTRIES // (len(part.tiles) * TILE_GENES))

    def add_listed(self, out: Sweep, factors: Factors, wanted: Wanted) -> None:
        def sweep(own: Arrays, gradients: Arrays, spots: tuple[int, ...]) -> float:
            return sweep_list(self._listed, self._by_listed_gene, self._offsets, own, gradients, spots, tuple(wanted))

        if n_listed := len(self._listed[3]):
            _by_section(sweep, out, factors, self._blocks, least=_LEAST_ENTRIES * len(self._listed[1]) // n_listed // 4)


def _by_section(
    sweep: Callable[[Arrays, Arrays, tuple[int, ...]], float],
    out: Sweep,
    factors: Factors,
    spots: np.ndarray,
    *,
    least: int,
) -> None:
    """`spots` is as in a Part, but may count blocks of spots."""
    amounts, detection, level, ambient, dispersion = (tensor.numpy() for tensor in factors)
    value, d_amounts, d_detection, d_log_level, d_ambient, d_dispersion = (tensor.numpy() for tensor in out)
    ends, rows = spots[:, 1].cumsum().tolist(), spots.tolist()

    def work(start: int, stop: int) -> tuple[float, int, np.ndarray]:
        # The thread before may share this one's first section, so that section's sums are kept apart.
        total, leading, apart = 0.0, bisect_right(ends, start), np.zeros((3, len(level)), np.float32)
        for section in range(leading, bisect_left(ends, stop) + 1):
            first, n_spots, stride = rows[section]
            skipped, left_over = max(0, start - ends[section] + n_spots), max(0, ends[section] - stop)
            sums = apart[1:] if section == leading else (d_ambient[section], d_dispersion[section])
            total += sweep(
                (amounts, detection, level, ambient[section], dispersion[section]),
                (d_amounts, d_detection, apart[0], *sums),
                (first + skipped * stride, n_spots - skipped - left_over, stride),
            )
        return total, leading, apart

    for total, leading, apart in in_shares(ends[-1], work, least=least):
        value += total
        d_log_level += apart[0]
        d_ambient[leading] += apart[1]
        d_dispersion[leading] += apart[2]

"""The spots' state as cpu_spot_step.py needs it, and that step on all threads. It stands in for `TorchSpots`."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from spotatlas.engine.kernels.cpu_spot_step import draw_blocks, step_blocks
from spotatlas.engine.kernels.cpu_threads import in_shares
from spotatlas.engine.kernels.simd import LANES
from spotatlas.engine.kernels.spots import ABUNDANCE, BETAS, Given, SpotTerms
from spotatlas.engine.kernels.vector_maths import ROWS
from spotatlas.model.cell2location import ABUNDANCE_RATE, N_GROUPS, SpotData

_TABLE = 2**15  # of normals: it stays in cache
_LEAST_BLOCKS = 16  # for which waking a thread pays


class TableNoise(NamedTuple):
    """Drawing a normal costs as much as the rest of its step. Given the shared sites, spots are independent, so a few
    of them can use one number for different things, and each estimate stays unbiased."""

    table: np.ndarray
    offsets: np.ndarray  # for each block


class CpuSpots:
    def __init__(self, data: SpotData, n_types: int) -> None:
        self._section, self._n_spots, self._n_types = data.section, len(data.section), n_types
        self._state = torch.zeros(-(-self._n_spots // LANES), 6, ABUNDANCE + n_types, LANES)
        self._blocks = self._state.flatten(1).numpy()
        is_real = self._padded(torch.ones(self._n_spots), 0)
        self._by_spot = is_real, self._padded(data.expected_cells, 1), self._padded(data.detection_alpha, 1)

    def noise(self, generator: torch.Generator) -> TableNoise:
        spare = min(_TABLE, self._state[:, 0].numel())
        table = torch.randn(spare + self._state[0, 0].numel(), generator=generator)
        return TableNoise(table.numpy(), torch.randint(spare, (len(self._state),), generator=generator).numpy())

    def draw(self, noise: TableNoise, sign: int) -> tuple[Tensor, Tensor]:
        amounts, detection = torch.empty(len(self._state) * LANES, self._n_types), torch.empty(len(self._state) * LANES)
        arguments = self._blocks, *noise, float(sign), amounts.numpy(), detection.numpy()
        in_shares(len(self._state), lambda *share: draw_blocks(*arguments, *share), least=4 * _LEAST_BLOCKS)
        return amounts[: self._n_spots], detection[: self._n_spots]

    def means(self) -> tuple[Tensor, Tensor]:
        return self.draw(TableNoise(np.empty(0, np.float32), np.zeros(len(self._state), np.int64)), 0)

    def step(
        self, noise: TableNoise, sign: int, given: Given, rates: Tensor, number: int, *, with_value: bool
    ) -> SpotTerms:
        section_mean = given.detection_mean[:, 0].index_select(0, self._section)
        d_section_mean = torch.empty(len(self._state) * LANES)
        spare_types = -(self._n_types + -self._n_types % ROWS) % LANES + -self._n_types % ROWS
        group_types = F.pad(given.group_types * ABUNDANCE_RATE, (0, spare_types, 0, -N_GROUPS % ROWS))
        arguments = (
            self._blocks,
            (*noise, float(sign)),
            (*self._by_spot, self._padded(section_mean, 1), self._padded(given.d_detection, 0)),
            group_types.numpy(),
            given.d_amounts.numpy(),
            (rates.numpy() / np.float32(1 - BETAS[0] ** (number + 1)), 1 / (1 - BETAS[1] ** (number + 1))),
            d_section_mean.numpy(),
            with_value,
        )
        shares = in_shares(len(self._state), lambda *share: step_blocks(*arguments, *share), least=_LEAST_BLOCKS)
        value, d_group_types = (torch.from_numpy(np.asarray(sum(parts))) for parts in zip(*shares, strict=True))
        d_group_types = d_group_types.view_as(group_types)[:N_GROUPS, : self._n_types] * ABUNDANCE_RATE
        d_detection_mean = torch.zeros_like(given.detection_mean)
        d_detection_mean[:, 0].index_add_(0, self._section, d_section_mean[: self._n_spots])
        return SpotTerms(value, d_group_types, d_detection_mean)

    def is_finite(self) -> Tensor:
        return self._state.sum().isfinite()

    def save(self, rows: Tensor) -> None:
        for theirs, own in self._pairs(rows):
            theirs.copy_(own)

    def restore(self, rows: Tensor) -> None:
        self._state[-1] = 0  # its spare lanes may have diverged too
        for theirs, own in self._pairs(rows):
            own.copy_(theirs)

    def _pairs(self, rows: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Matching views of the whole blocks, and of the last one."""
        whole, spare = divmod(self._n_spots, LANES)
        by_spot = self._state.permute(0, 3, 2, 1)
        blocks = rows[: whole * LANES].unflatten(0, (whole, LANES))
        return [(blocks, by_spot[:whole]), (rows[whole * LANES :], by_spot[-1, :spare])]

    def _padded(self, by_spot: Tensor, value: float) -> np.ndarray:
        return F.pad(by_spot, (0, -self._n_spots % LANES), value=value).numpy()

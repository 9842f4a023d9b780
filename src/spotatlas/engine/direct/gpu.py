"""The spots' solver in plain PyTorch, for GPUs. A round is three matrix products, whatever the number of sections."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from spotatlas.model.tuned.likelihood import (
    LARGEST_STEP,
    MOMENTUM,
    PSEUDO_COUNT,
    ROUNDS,
    Likelihood,
    Tally,
    even_start,
    sums_along,
)

_ENTRIES_AT_ONCE = 2**25  # of spots x genes
_TINY = 1e-12


class TorchSpots:
    """The counts stay on the device as a list, and are spread into a table a batch at a time."""

    def __init__(self, device: torch.device, counts: sparse.csr_matrix) -> None:
        self._device, self._depth, self._n_genes = device, sums_along(counts, 1), counts.shape[1]
        height = max(1, _ENTRIES_AT_ONCE // counts.shape[1])
        self._batches = []
        for start in range(0, counts.shape[0], height):
            part = counts[start : start + height].tocoo()
            places = torch.as_tensor(part.row * np.int32(self._n_genes) + part.col, device=device)
            self._batches.append((slice(start, start + height), places, self._tensor(part.data)))

    def solve(self, likelihood: Likelihood, start: np.ndarray | None = None, rounds: int = ROUNDS) -> np.ndarray:
        return self._run(likelihood, start, rounds, 0, with_tally=False)[0]

    def step(
        self, likelihood: Likelihood, start: np.ndarray | None, rounds: int, cost: np.ndarray | float = 0
    ) -> tuple[np.ndarray, Tally]:
        return self._run(likelihood, start, rounds, cost, with_tally=True)

    def _run(
        self,
        likelihood: Likelihood,
        start: np.ndarray | None,
        rounds: int,
        cost: np.ndarray | float,
        *,
        with_tally: bool,
    ) -> tuple[np.ndarray, Tally]:
        profiles, floor, dispersion = map(self._tensor, likelihood)
        signal = self._tensor(even_start(self._depth, likelihood.profiles) if start is None else start)
        costs = (self._tensor(cost) + _TINY).expand_as(signal)
        sums, misfit = profiles.new_zeros((2, *profiles.shape)), profiles.new_zeros((), dtype=torch.float64)
        for rows, places, values in self._batches:
            own = signal[rows]
            counts = values.new_zeros(len(own) * self._n_genes).index_put_((places,), values).view(len(own), -1)
            least, spread = torch.outer(self._tensor(self._depth[rows]), floor) + _TINY, dispersion * (counts > 0)
            steps = torch.ones_like(own)
            for _ in range(rounds):
                _, ratio, weight = _weigh(counts, own, profiles, least, spread)
                pull = (ratio @ profiles.T + PSEUDO_COUNT / own) / torch.addmm(costs[rows], weight, profiles.T)
                carried = MOMENTUM * (steps - 1) * ((steps - 1) * (pull - 1) > 0)
                steps = (pull * (1 + carried)).clamp(1 / LARGEST_STEP, LARGEST_STEP)
                own *= steps
            if with_tally:
                mean, ratio, weight = _weigh(counts, own, profiles, least, spread)
                sums += torch.stack([own.T @ ratio, own.T @ weight]) * profiles
                misfit += ((counts - mean).square() * weight / mean - least).sum(dtype=torch.float64)
        observed, expected = sums.cpu().numpy()
        return signal.cpu().numpy(), Tally(observed, expected, float(misfit))

    def _tensor(self, values: np.ndarray | float) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._device)


def _weigh(counts: Tensor, signal: Tensor, profiles: Tensor, least: Tensor, spread: Tensor) -> tuple[Tensor, ...]:
    mean = torch.addmm(least, signal, profiles)
    weight = (spread * mean).add_(1).reciprocal_()
    return mean, (counts * weight).div_(mean), weight

"""The gamma-function terms of a negative binomial, which depend only on the count and its alpha."""

import math

import numpy as np
import torch
from torch import Tensor

from spotatlas.core.compiled import compiled
from spotatlas.engine.kernels.cpu_threads import NUMBA_DEVICES


class Histogram:
    """How often each non-zero count occurs under each alpha. `slot` indexes the flattened alphas."""

    def __init__(self, slot: np.ndarray, count: np.ndarray, occurrences: np.ndarray, device: torch.device) -> None:
        self.slot = torch.as_tensor(slot, dtype=torch.int64, device=device)
        self.count = torch.as_tensor(count, dtype=torch.float64, device=device)
        self.occurrences = torch.as_tensor(occurrences, dtype=torch.float64, device=device)
        self._log_factorials = self.occurrences @ torch.lgamma(self.count + 1)

    def value(self, alpha: Tensor) -> Tensor:
        """The sum of lgamma(x + alpha) - lgamma(alpha) - lgamma(x + 1), for a float64 alpha."""
        flat = alpha.flatten()
        if flat.device.type in NUMBA_DEVICES:
            return _sum_of_log_rises(flat.numpy(), *self._arrays()) - self._log_factorials
        terms = flat[self.slot].add_(self.count).lgamma_().sub_(flat.lgamma()[self.slot])
        return self.occurrences @ terms - self._log_factorials

    def gradient(self, alpha: Tensor) -> Tensor:
        flat = alpha.flatten()
        if flat.device.type in NUMBA_DEVICES:
            return torch.from_numpy(_digamma_rises(flat.numpy(), *self._arrays())).view_as(alpha)
        terms = flat[self.slot].add_(self.count).digamma_().sub_(flat.digamma()[self.slot]).mul_(self.occurrences)
        return torch.zeros_like(flat).index_add_(0, self.slot, terms).view_as(alpha)

    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.slot.numpy(), self.count.numpy(), self.occurrences.numpy()


# Most entries have the slot of the one before and a count just above it, so a few terms of the recurrence reach them.
_FEW_TERMS = 8


@compiled
def _sum_of_log_rises(alpha: np.ndarray, slot: np.ndarray, count: np.ndarray, occurrences: np.ndarray) -> float:
    total, current, reached, rise = 0.0, -1, 0.0, 0.0
    for i in range(len(slot)):
        if slot[i] != current:
            current, reached, rise = slot[i], 0.0, 0.0
        if 0 < count[i] - reached <= _FEW_TERMS:
            product = 1.0
            for below in range(int(reached), int(count[i])):
                product *= alpha[current] + below
            rise += math.log(product)
        else:
            rise = math.lgamma(alpha[current] + count[i]) - math.lgamma(alpha[current])
        reached = count[i]
        total += occurrences[i] * rise
    return total


@compiled
def _digamma_rises(alpha: np.ndarray, slot: np.ndarray, count: np.ndarray, occurrences: np.ndarray) -> np.ndarray:
    sums, current, reached, rise = np.zeros_like(alpha), -1, 0.0, 0.0
    for i in range(len(slot)):
        if slot[i] != current or count[i] < reached:
            current, reached, rise = slot[i], 0.0, 0.0
        near = min(count[i], reached + _FEW_TERMS)
        for below in range(int(reached), int(near)):
            rise += 1 / (alpha[current] + below)
        if near < count[i]:
            low, high = alpha[current] + near, alpha[current] + count[i]
            rise += math.log1p((count[i] - near) / low) + _digamma_less_log(high) - _digamma_less_log(low)
        reached = count[i]
        sums[current] += occurrences[i] * rise
    return sums


@compiled
def _digamma_less_log(x: float) -> float:
    """For x of 8 or more."""
    z = 1 / (x * x)
    return -0.5 / x - z * (1 / 12 - z * (1 / 120 - z * (1 / 252 - z / 240)))

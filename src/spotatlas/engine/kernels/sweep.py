"""What every kernel takes and gives.

For spot s of section e and gene g, with a count x:

    mu = (amounts @ signatures)[s, g] * level[g] + detection[s] * ambient[e, g]       t = mu * dispersion[e, g]

The kernels sum `x log(mu / (1 + t)) - log1p(t) / dispersion`. The rest of the negative binomial comes from a histogram.
The sum is linear in x, so the counts can be split between a dense table and a list.
"""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

TILE_GENES = 64


class Factors(NamedTuple):
    """Contiguous float32. A kernel's genes are in the order of its counts, and padded like them."""

    amounts: Tensor  # spots x types: abundance times detection
    detection: Tensor  # spots
    level: Tensor  # genes: cell2location's m_g
    ambient: Tensor  # sections x genes
    dispersion: Tensor  # sections x genes: 1 / alpha


class Sweep(NamedTuple):
    """The sum, in float64, and its gradients. Parts that were not asked for are undefined."""

    value: Tensor
    d_amounts: Tensor
    d_detection: Tensor  # with the amounts held fixed
    d_log_level: Tensor
    d_ambient: Tensor
    d_dispersion: Tensor

    @classmethod
    def zeros(cls, factors: Factors) -> "Sweep":
        return cls(factors.level.new_zeros((), dtype=torch.float64), *map(torch.zeros_like, factors))


class Wanted(NamedTuple):
    value: bool = True
    spots: bool = True  # the two gradients that have an axis of spots
    genes: bool = True  # the three others


class Part(NamedTuple):
    """Some spots x some genes. Each entry counts its tile's weight times its section's stride."""

    spots: np.ndarray  # int64, a row for each section: the first spot, how many, and the stride between them
    tiles: np.ndarray  # int64: which runs of TILE_GENES genes
    weights: np.ndarray  # float32, for each of those

    def runs(self, height: int) -> np.ndarray:
        """Its spots, cut into rows of (section, first spot, number of spots, stride) with up to `height` spots."""
        n_runs = -(-self.spots[:, 1] // height)
        section = np.repeat(np.arange(len(self.spots)), n_runs)
        first, n_spots, stride = self.spots[section].T
        before = height * (np.arange(len(section)) - np.repeat(n_runs.cumsum() - n_runs, n_runs))
        return np.column_stack([section, first + before * stride, np.minimum(height, n_spots - before), stride])


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """Without waiting for the device."""
    return torch.from_numpy(array).to(device, non_blocking=True, copy=True)


class Kernel(Protocol):
    name: str

    def add_part(self, out: Sweep, factors: Factors, part: Part, wanted: Wanted) -> None:
        """Add the terms of the dense table. For a gene that it does not hold, add those of a zero, plus mu."""

    def add_listed(self, out: Sweep, factors: Factors, wanted: Wanted) -> None:
        """Add `x log(mu / (1 + t))` for the listed counts."""

"""Intervals for a spot's proportions. Three things make an estimate wrong, and their variances add:

1. Counting noise, by which types trade off. The spot's Fisher matrix knows it.
2. Real cells differ from their type's mean, most of all in size. The self-test measures that.
3. The assay detects genes unlike the reference, so that each type's overall level is uncertain.
"""

from dataclasses import dataclass

import numpy as np

COVERAGE = 0.9
_Z = 1.645
_ROOM = 0.6  # the standard deviation of a type's share, before the counts are seen, over the most that it could be
_LEVEL_ERROR, _SPURIOUS = 0.25, 0.5  # docs/performance.md says on which data these were set


@dataclass(frozen=True)
class CellNoise:
    """The variance that cells add to each type's estimate: `(floor + slope * p * (1 - p)) / cells`."""

    floor: np.ndarray
    slope: np.ndarray


def counting_variance(signal: np.ndarray, information: np.ndarray, *, room: float = _ROOM) -> np.ndarray:
    """Of each proportion. No share is negative, so a type can take only what others of the spot could give up."""
    total = signal.sum(axis=1, keepdims=True)
    shares, fisher = signal / total, information * total[..., None] ** 2
    own = np.einsum("skk->sk", fisher).clip(1e-12)
    # Row j, column k: how far the likelihood falls if type k takes the place of type j.
    fall = shares[..., None] ** 2 * (own[..., None] - fisher**2 / own[:, None, :]).clip(0) / 2
    most = np.einsum("sj,sjk->sk", shares, np.exp(-fall / 4))
    prior = (room * most) ** 2 + 4 / own
    covariance = np.linalg.inv(fisher + np.eye(shares.shape[1]) / prior[..., None])
    with_total = covariance.sum(axis=2)
    variance = np.einsum("skk->sk", covariance) - 2 * shares * with_total + shares**2 * with_total.sum(axis=1)[:, None]
    return variance.clip(0, 1 / 4)


def level_errors(profiles: np.ndarray, platform: np.ndarray, usual_signal: np.ndarray) -> np.ndarray:
    """For each type, the standard deviation of the log of its level: the platform's spread, over its own genes."""
    expected = usual_signal[:, None] * profiles
    per_gene = expected.sum(axis=0).clip(1e-30)
    weight = per_gene / (per_gene + 1 / 100)  # a gene that is hardly counted says nothing
    logs = np.log(platform)
    spread = np.average((logs - np.average(logs, weights=weight)) ** 2, weights=weight)
    alike = profiles / profiles.sum(axis=0).clip(1e-30)
    return _LEVEL_ERROR * np.sqrt(spread / (((alike - 1 / len(alike)) ** 2) @ weight + 1))


def interval(
    shares: np.ndarray, counting: np.ndarray, noise: CellNoise, levels: np.ndarray, n_cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """All proportions p from which the estimate is no further than chance allows, given the variance at p."""
    cells = n_cells.clip(1)[:, None]
    moved = (shares * levels) ** 2
    by_level = moved * (1 - shares) ** 2 + shares**2 * (moved.sum(axis=1, keepdims=True) - moved)
    fixed, slope = _Z**2 * (counting + by_level + noise.floor / cells), _Z**2 * noise.slope / cells
    # Noise can only raise a type that is absent, and what it so gains, the others lose.
    doubtful = shares * np.exp(-(shares**2) / (2 * (counting + noise.floor / cells).clip(1e-12)))
    restored = shares / (1 - _SPURIOUS * (doubtful.sum(axis=1, keepdims=True) - doubtful))
    return np.clip(_root(shares, fixed, slope, -1), 0, shares), np.clip(_root(restored, fixed, slope, 1), shares, 1)


def _root(estimate: np.ndarray, fixed: np.ndarray, slope: np.ndarray, side: int) -> np.ndarray:
    """Of `(estimate - p)^2 = fixed + slope * p * (1 - p)`."""
    centre = (estimate + slope / 2) / (1 + slope)
    return centre + side * np.sqrt((centre**2 - (estimate**2 - fixed) / (1 + slope)).clip(0))


def presence(low: np.ndarray, high: np.ndarray, share: float) -> np.ndarray:
    """1 where the whole interval is at or above `share`, -1 where it is below, and else 0."""
    return (low >= share).astype(np.int8) - (high < share)

"""Intervals for a spot's proportions. Three things make an estimate wrong, and their variances add:

1. Counting noise, by which types trade off. The spot's Fisher matrix knows it.
2. Real cells differ from their type's mean, most of all in size. The self-test measures that.
3. The assay detects genes unlike the reference, so that each type's overall level is uncertain.
"""

from dataclasses import dataclass

import numpy as np

_Z = 1.645
_ROOM = 0.6  # the standard deviation of a type's share, before the counts are seen, over the most that it could be
_LEVEL_ERROR, _SPURIOUS = 0.25, 0.5  # docs/performance.md says on which data these were set
_LEAST_EXPONENT = -50  # far below it come the denormal numbers, which are slow
_MOST_TYPES_ABREAST = 64


@dataclass(frozen=True)
class CellNoise:
    """The variance that cells add to each type's estimate: `(floor + slope * p * (1 - p)) / cells`."""

    floor: np.ndarray
    slope: np.ndarray


def counting_variance(signal: np.ndarray, information: np.ndarray, *, room: float = _ROOM) -> np.ndarray:
    """Of each proportion. No share is negative, so a type can take only what others of the spot could give up.

    `signal` is spots x types, and `information` types x types x spots.
    """
    total = signal.sum(axis=1)
    shares, fisher = np.ascontiguousarray(signal.T / total), np.multiply(information, total**2, dtype=float)
    own = np.einsum("kks->ks", fisher).clip(1e-12)
    # Row j, column k: how far the likelihood falls if type k takes the place of type j. Then its exponential, in place.
    fall = information * (total**2 / np.sqrt(own)).astype(information.dtype)
    np.subtract(own.astype(fall.dtype)[:, None], np.square(fall, out=fall), out=fall)
    fall *= (-(shares**2) / 8).astype(fall.dtype)[:, None]
    likely = np.exp(np.clip(fall, _LEAST_EXPONENT, 0, out=fall), out=fall)
    most = np.einsum("js,jks->ks", shares.astype(fall.dtype), likely)
    np.einsum("kks->ks", fisher)[:] += 1 / ((room * most) ** 2 + 4 / own)
    alone, with_total = _inverse_diagonal_and_sums(fisher)
    return (alone - 2 * shares * with_total + shares**2 * with_total.sum(axis=0)).clip(0, 1 / 4).T


def _inverse_diagonal_and_sums(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of symmetric matrices, with the spots on the last axis. It overwrites them."""
    size = len(matrices)
    if size > _MOST_TYPES_ABREAST:
        inverses = np.linalg.inv(matrices.T).T
        return np.einsum("kks->ks", inverses), inverses.sum(axis=1)
    # As L D L', for all spots at once: LAPACK spends five times as long on being called for each small matrix.
    lower, pivots, solved = matrices, np.empty_like(matrices[0]), np.zeros_like(matrices)
    for k in range(size):
        lower[k:, k] -= np.einsum("ijs,js->is", lower[k:, :k], lower[k, :k] * pivots[:k])
        pivots[k] = lower[k, k]
        lower[k:, k] /= pivots[k]
        solved[k, :k], solved[k, k] = -np.einsum("js,jis->is", lower[k, :k], solved[:k, :k]), 1  # the inverse of L
    diagonal = np.einsum("kis,kis,ks->is", solved, solved, 1 / pivots)
    return diagonal, np.einsum("kis,ks->is", solved, solved.sum(axis=1) / pivots)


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


def presence(low: np.ndarray, high: np.ndarray, share: float | np.ndarray) -> np.ndarray:
    """1 where the whole interval is at or above `share`, -1 where it is below, and else 0."""
    return (low >= share).astype(np.int8) - (high < share)

"""The likelihood of one spot, with the genes' and the section's parameters as fitted.

A spot's *signal* is its abundance times its detection, so its expected counts are `signal @ profiles + background`.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

_SAMPLED_GENES = 1000
_LEAST_MEAN = 1e-6
_PASSES = 8


class GeneSample:
    """Genes drawn by how much they say of any type. With their weights, sums over them stand for sums over all."""

    def __init__(self, profiles: np.ndarray, dispersion: np.ndarray, usual_signal: np.ndarray) -> None:
        mean = usual_signal @ profiles + _LEAST_MEAN
        says = profiles.astype(float) ** 2 / (mean + dispersion * mean**2)
        score = (says / says.sum(axis=1, keepdims=True).clip(1e-300)).sum(axis=0)
        chance = scaled_to_sum(score, np.ones_like(score), _SAMPLED_GENES)
        self.columns = np.flatnonzero(np.diff(np.floor(np.cumsum(chance) + 0.5), prepend=0))
        self.weights = (1 / chance[self.columns]).astype(np.float32)
        self.profiles = profiles[:, self.columns]
        self._pairs = np.triu_indices(len(profiles))

    @cached_property
    def _products(self) -> np.ndarray:
        return np.ascontiguousarray((self.profiles[self._pairs[0]] * self.profiles[self._pairs[1]] * self.weights).T)

    def information(self, signal: np.ndarray, background: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        """Each spot's Fisher matrix for its signal. The last two arguments have the sample's genes only."""
        mean = signal.astype(np.float32) @ self.profiles + (background + _LEAST_MEAN)
        packed = (1 / (mean * (1 + dispersion * mean))).astype(np.float32) @ self._products
        place = np.empty((len(self.profiles),) * 2, int)
        place[self._pairs] = place[self._pairs[::-1]] = np.arange(packed.shape[1])
        return packed[:, place].astype(float)


def scaled_to_sum(values: np.ndarray, weights: np.ndarray, total: float) -> np.ndarray:
    """Chances in proportion to `values`, as far as a limit of 1 allows, whose weighted sum is `total`."""
    low, high = -60.0, 60.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if np.minimum(1, values * np.exp(middle)) @ weights < total else (low, middle)
    return np.minimum(1, values * np.exp(high))


def fit_spots(counts: np.ndarray, profiles: np.ndarray, dispersion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each spot's most likely signal, by Fisher scoring, and its Fisher matrix."""
    sizes = profiles.sum(axis=1).clip(_LEAST_MEAN)
    signal = np.outer(counts.sum(axis=1).clip(1), 1 / sizes / len(sizes))
    sample = GeneSample(profiles, dispersion, signal.mean(axis=0))
    floor = 1e-3 * (signal.mean(axis=0) @ profiles).astype(np.float32)  # or one stray count would decide a spot
    for number in range(_PASSES):
        information = sample.information(signal, floor[sample.columns], dispersion[sample.columns])
        mean = signal.astype(np.float32) @ profiles + (floor + _LEAST_MEAN)
        gradient = ((counts - mean) / (mean * (1 + dispersion * mean))) @ profiles.T
        ridge = 1e-4 * np.einsum("skk->sk", information)[..., None] * np.eye(len(sizes)) + 1e-12 * np.eye(len(sizes))
        roots = np.linalg.cholesky(information + ridge)
        for spot, root in enumerate(roots):
            target = root.T @ signal[spot] + solve_triangular(root, gradient[spot], lower=True, check_finite=False)
            best = nnls(root.T, target, maxiter=50 * len(sizes))[0]
            signal[spot] += (best - signal[spot]) * (0.8 if number < _PASSES - 1 else 1)
    return signal + 1e-9 / sizes, information

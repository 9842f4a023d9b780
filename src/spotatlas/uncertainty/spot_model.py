"""The likelihood of one spot, with the genes' and the section's parameters as fitted.

A spot's *signal* is its abundance times its detection, so its expected counts are `signal @ profiles + background`.
"""

from functools import cached_property

import numpy as np
from scipy.optimize import nnls

_SAMPLED_GENES = 1000
_LEAST_MEAN = 1e-6
_PASSES = 8
_ROWS_IN_CACHE = 32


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
        return np.ascontiguousarray(self.profiles[self._pairs[0]] * self.profiles[self._pairs[1]] * self.weights)

    def information(self, signal: np.ndarray, background: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
        """Fisher matrices, as types x types x spots. The last two arguments have the sample's genes only."""
        mean = signal.astype(np.float32) @ self.profiles
        mean += background
        mean += _LEAST_MEAN
        variance = _variance(mean, dispersion)
        packed = self._products @ np.reciprocal(variance, out=variance).T
        place = np.empty((len(self.profiles),) * 2, int)
        place[self._pairs] = place[self._pairs[::-1]] = np.arange(len(packed))
        return packed[place]


def _variance(mean: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
    variance = mean * dispersion.astype(np.float32)
    variance += 1
    variance *= mean
    return variance.astype(np.float32, copy=False)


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
        gradient = np.empty_like(signal)
        for start in range(0, len(signal), _ROWS_IN_CACHE):
            rows = slice(start, start + _ROWS_IN_CACHE)
            mean = signal[rows].astype(np.float32) @ profiles
            mean += floor + _LEAST_MEAN
            variance = _variance(mean, dispersion)
            gradient[rows] = np.divide(np.subtract(counts[rows], mean, out=mean), variance, out=mean) @ profiles.T
        matrices = np.array(information.T, float, order="C")
        diagonals = np.einsum("skk->sk", matrices)
        diagonals += 1e-4 * diagonals + 1e-12
        roots = np.linalg.cholesky(matrices)
        targets = np.einsum("skj,sk->sj", roots, signal) + _solve_lower(roots, gradient)
        best = [nnls(root.T, target, maxiter=50 * len(sizes))[0] for root, target in zip(roots, targets, strict=True)]
        signal += (best - signal) * (0.8 if number < _PASSES - 1 else 1)
    return signal + 1e-9 / sizes, information


def _solve_lower(triangles: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For all spots at once, where SciPy would loop over them in Python."""
    solved = np.empty_like(values)
    for k in range(values.shape[1]):
        solved[:, k] = (values[:, k] - np.vecdot(triangles[:, k, :k], solved[:, :k])) / triangles[:, k, k]
    return solved

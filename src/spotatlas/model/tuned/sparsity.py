"""The prior on a spot's abundances while the genes' factors are learnt: a type that could be absent often is.

No signal can be negative. So factors that put a little of every type into every spot give each spot more freedom to
fit its own counting noise, and without a prior they drift there: rare types grow, and common ones shrink.
"""

import numpy as np

from spotatlas.model.tuned.likelihood import Likelihood, shares_of


def sparsity_cost(signal: np.ndarray, likelihood: Likelihood, owner: np.ndarray) -> np.ndarray:
    """Spots x states: the slope of minus the log prior at this signal. It fades within a few standard errors of zero,
    so a type that is plainly in every spot does not feel it."""
    totals, by_type = likelihood.profiles.sum(axis=1), np.eye(owner.max() + 1, dtype=np.float32)[owner]
    counts = signal * totals @ by_type
    profiles = shares_of(by_type.T * signal.sum(axis=0) @ likelihood.profiles)
    errors = _standard_errors(counts, profiles, likelihood.dispersion)
    return (np.exp(-counts / errors) / errors).astype(np.float32) @ by_type.T * totals


def _standard_errors(counts: np.ndarray, profiles: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
    """Of each type's counts in each spot, from the Fisher information of the mean spot."""
    depth, mean = counts.sum(axis=1, keepdims=True) + 1e-3, counts.mean(axis=0, dtype=float) @ profiles + 1e-9
    information = profiles / (mean * (1 + dispersion * mean)) @ profiles.T
    # Even between twins, no more than a whole spot is in doubt.
    information += np.eye(len(profiles)) / depth.mean() ** 2
    return np.sqrt(np.diag(np.linalg.inv(information)) * depth / depth.mean())

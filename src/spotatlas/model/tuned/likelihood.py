"""The likelihood of a spot's counts, and what the model asks of an engine.

A spot's *signal* is the counts that it has from each component: a state of a type, or an unknown population. Its
expected counts are `signal @ profiles + depth * floor`. A count is negative binomial about that. A zero is scored as
Poisson, which differs only in the second order and lets an engine skip the zeros.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

ROUNDS = 30  # of multiplicative updates, for a spot that starts from nothing
MOMENTUM = 0.8
LARGEST_STEP = 3.0  # the factor by which a signal may change in a round
PSEUDO_COUNT = 0.01  # for each component, so that none is stuck at zero


class Likelihood(NamedTuple):
    profiles: np.ndarray  # components x genes
    floor: np.ndarray  # for each gene, so that no stray count decides a spot
    dispersion: np.ndarray  # for each gene


class Tally(NamedTuple):
    """Components x genes, each count weighted by how far it is trusted. Where the two agree, a profile fits."""

    observed: np.ndarray
    expected: np.ndarray
    misfit: float  # Pearson's chi-square


class Spots(Protocol):
    """Counts, held on a device."""

    def solve(self, likelihood: Likelihood, start: np.ndarray | None = None, rounds: int = ROUNDS) -> np.ndarray:
        """The most likely signal, as spots x components. No spot's depends on another's."""

    def step(
        self, likelihood: Likelihood, start: np.ndarray | None, rounds: int, cost: np.ndarray | float = 0
    ) -> tuple[np.ndarray, Tally]:
        """The same, and the tally at that signal. `cost` is the slope of minus the log of a prior on the signal."""


Hold = Callable[[sparse.csr_matrix], Spots]


def even_start(depth: np.ndarray, profiles: np.ndarray) -> np.ndarray:
    return np.outer(depth.clip(1), 1 / len(profiles) / profiles.sum(axis=1).clip(1e-20)).astype(np.float32)


def shares_of(values: np.ndarray) -> np.ndarray:
    """Each row over its sum. A row of zeros stays so."""
    return values / values.sum(axis=-1, keepdims=True).clip(1e-30)


def sums_along(counts: sparse.csr_matrix, axis: int) -> np.ndarray:
    return np.asarray(counts.sum(axis=axis), np.float32).ravel()

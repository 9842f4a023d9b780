"""Which genes to fit, and how well the assay detects each."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from spotatlas.model.tuned.likelihood import Likelihood, Spots, Tally, shares_of, sums_along
from spotatlas.model.tuned.sparsity import sparsity_cost

DISPERSION, FLOOR = 0.08, 0.02
_LEAST_GENES, _VARIABLE_GENES = 1500, 400
_COUNTS_TIMES_MISFIT = 30  # counting noise matches the reference's own error at this many counts over its square
_LARGEST_MISFIT, _LARGEST_LOG_FACTOR = 0.25, 2
_PULL_PER_SPOT = 0.03  # counts with which a gene's factor is drawn towards 1, as it trades off against a type's level
_ROUNDS_PER_STEP = 3
_PLAIN_STEPS, _CLOSE_MISFIT, _MOST_MOMENTUM, _CLOSE_STIFFNESS = 4, 0.14, 0.9, 0.04


def by_information(signatures: np.ndarray, counts: sparse.csr_matrix, is_usable: np.ndarray) -> np.ndarray:
    """The usable genes that have counts, with each type's most telling first."""
    mean_counts, shares = sums_along(counts, 0) / counts.shape[0], shares_of(signatures)
    usual = shares.mean(axis=0) + 1e-12
    fold, level = shares / usual, np.minimum(mean_counts, 3 * usual * mean_counts.sum())
    information = (fold * np.log(fold + 1e-9) - fold + 1) * (fold > 1) * level / (1 + DISPERSION * level * fold)
    candidates = np.flatnonzero(is_usable & (mean_counts > 0))
    ranks = np.argsort(np.argsort(-information[:, candidates], axis=1, kind="stable"), axis=1).min(axis=0)
    return candidates[np.argsort(ranks, kind="stable")]


def first_genes(ranked: np.ndarray, counts: sparse.csr_matrix) -> np.ndarray:
    """The types' markers, and the genes that vary most between spots, among which are a missing type's."""
    depth, shares = sums_along(counts, 1), shares_of(sums_along(counts, 0))
    expected = np.repeat(depth, np.diff(counts.indptr)) * shares[counts.indices]
    deviance = np.bincount(counts.indices, counts.data * np.log(counts.data / expected) - 0.5, counts.shape[1])
    return np.union1d(ranked[:_LEAST_GENES], ranked[np.argsort(-deviance[ranked], kind="stable")[:_VARIABLE_GENES]])


def enough_genes(ranked: np.ndarray, counts: sparse.csr_matrix, misfit: float) -> np.ndarray:
    """More genes lower the counting noise, but add the reference's errors. So a close reference gets more."""
    per_spot = np.cumsum(sums_along(counts, 0)[ranked]) / counts.shape[0]
    return ranked[: np.searchsorted(per_spot, _COUNTS_TIMES_MISFIT / np.clip(misfit, 1e-3, _LARGEST_MISFIT) ** 2)]


class TissueFit(NamedTuple):
    """The parameters that all spots share, with the signal of the spots that they were fitted to."""

    known: np.ndarray  # states x genes, as in the reference
    platform: np.ndarray  # a factor for each gene
    free: np.ndarray  # populations x genes, learnt from the tissue alone
    bulk: np.ndarray  # each gene's share of the tissue's counts
    signal: np.ndarray | None = None
    tally: Tally | None = None

    def likelihood(self) -> Likelihood:
        profiles = np.vstack([self.known * self.platform, self.free]).astype(np.float32)
        return Likelihood(profiles, FLOOR * self.bulk, np.full(len(self.bulk), DISPERSION, np.float32))

    def counts(self) -> np.ndarray:
        """Spots x components."""
        assert self.signal is not None
        return self.signal * self.likelihood().profiles.sum(axis=1)

    def of_genes(self, genes: np.ndarray) -> "TissueFit":
        tally = self.tally and Tally(self.tally.observed[:, genes], self.tally.expected[:, genes], self.tally.misfit)
        profiles = self.known[:, genes], self.platform[genes], self.free[:, genes]
        return TissueFit(*profiles, shares_of(self.bulk[genes]), self.signal, tally)

    def stepped(
        self, spots: Spots, *, rounds: int = _ROUNDS_PER_STEP, stiffness: float = 0, cost: np.ndarray | float = 0
    ) -> "TissueFit":
        """After one update of everything. `stiffness` holds each gene's factor back by that share of its counts."""
        signal, tally = spots.step(self.likelihood(), self.signal, rounds, cost)
        n_known = len(self.known)
        observed, expected = tally.observed[:n_known].sum(axis=0), tally.expected[:n_known].sum(axis=0)
        pull = _PULL_PER_SPOT * len(signal) + stiffness * tally.observed.sum(axis=0)
        platform = self.platform * (observed + pull) / (expected + pull * self.platform)
        free = self.free * (tally.observed[n_known:] + 0.1) / (tally.expected[n_known:] + 0.1)
        return self._replace(platform=platform.astype(np.float32), free=free, signal=signal, tally=tally)

    def misfit(self, owner: np.ndarray) -> float:
        """How far the log of a gene's level in a type is from the reference's, after the gene's own factor."""
        assert self.tally is not None
        by_type = np.eye(owner.max() + 1)[owner].T
        observed, expected = (by_type @ each[: len(owner)] for each in self.tally[:2])
        others = 1 - shares_of(expected.T).T
        expected = (1 - others) * observed.sum(axis=0) + 1e-9
        weights = expected / (expected + 100)
        squares = ((observed / expected - 1) ** 2).clip(max=4)
        return float(np.sqrt((weights * squares).sum() / max((weights * others**2).sum(), 1e-9)))

    def closeness(self, owner: np.ndarray, far: float = _CLOSE_MISFIT) -> float:
        """From 0, for a reference whose misfit is `far`, to 1 for one whose profiles are the tissue's."""
        return max(0, 1 - (self.misfit(owner) / far) ** 2)

    def platform_spread(self) -> float:
        """The standard deviation of the log of the genes' factors: how far the assay is from the reference's."""
        logs, weights = self._log_factors()
        return float(np.sqrt(np.average(logs**2, weights=weights)))

    def is_trusted(self) -> np.ndarray:
        """A gene that the tissue has far more of than its types should give is mostly of cells that the reference
        lacks. Its counts would go to whichever type has a trace of it. A panel has no genes to spare."""
        assert self.tally is not None
        known, free = (each.sum(axis=0) for each in np.split(self.tally.observed, [len(self.known)]))
        return (self._log_factors()[0] < _LARGEST_LOG_FACTOR) | (free > known) | (len(known) < _LEAST_GENES)

    def _log_factors(self) -> tuple[np.ndarray, np.ndarray]:
        """About their mean, and how well each is measured."""
        assert self.tally is not None
        counts = self.tally.observed[: len(self.known)].sum(axis=0)
        logs, weights = np.log(self.platform), counts / (counts + 50) + 1e-9
        return logs - np.average(logs, weights=weights), weights


def fit_platform(start: TissueFit, spots: Spots, owner: np.ndarray, n_steps: int) -> tuple[TissueFit, list[float]]:
    """The fit, and Pearson's chi-square after each step.

    The factors begin to move while the spots are still even mixtures, so that no type wins by the reference's quirks.
    They trade off against the types' levels, along a ridge whose far end is right only if the reference is. So the
    closer the reference, the more momentum carries the fit along it, and the firmer the factors and spots are held.
    """
    ahead, fit, chi_squares, closeness = start, start, [], 0.0
    cost: np.ndarray | float = 0
    for step in range(n_steps):
        last = fit
        rounds = _ROUNDS_PER_STEP if step else 2
        fit = ahead.stepped(spots, rounds=rounds, stiffness=_CLOSE_STIFFNESS * closeness, cost=cost)
        assert fit.tally is not None
        assert fit.signal is not None
        chi_squares.append(fit.tally.misfit)
        ahead = fit
        if step >= _PLAIN_STEPS and last.signal is not None:
            closeness = fit.closeness(owner)
            momentum = np.float32(min(closeness, _MOST_MOMENTUM))
            signal = fit.signal * (fit.signal / last.signal).clip(0.5, 2) ** momentum
            ahead = fit._replace(platform=fit.platform * (fit.platform / last.platform) ** momentum, signal=signal)
            cost = fit.closeness(owner, _LARGEST_MISFIT) * sparsity_cost(signal, ahead.likelihood(), owner)
    return fit, chi_squares

"""How a profile differs from its *mimic*, the mixture of the reference's states that is nearest to it."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from spotatlas.model.tuned.likelihood import Hold, Likelihood, shares_of

_SLACK_COUNTS = 3
_DEPTH, _DISPERSION = 3000, 0.3  # of the spot in which a profile and its mimic are compared
_MARKERS, _LEAST_MARKERS = 25, 3
_MARKERS_OF_A_STATE = 0.55  # the level, over the expected one, that a type's markers reach in any state of it


class Profiles(NamedTuple):
    shares: np.ndarray  # profiles x genes
    n_counts: np.ndarray  # that each rests on, as a column

    @property
    def slack(self) -> np.ndarray:
        """A component picks its own spots, so one of few counts strays further than their Poisson noise."""
        return _SLACK_COUNTS / self.n_counts

    def at_least(self, deviations: int) -> np.ndarray:
        return self.shares - deviations * np.sqrt(self.shares / self.n_counts) - self.slack

    def mimics(self, states: Likelihood, hold: Hold) -> tuple[np.ndarray, np.ndarray]:
        """Their profiles, and the share of each that each state gives."""
        signal = hold(sparse.csr_matrix(self.shares * 5000)).solve(states, rounds=60)
        return shares_of(signal @ states.profiles) + 1e-7, shares_of(signal * states.profiles.sum(axis=1))

    def lack(self, states: Likelihood, hold: Hold) -> np.ndarray:
        """The mean deviance in the hundredth of the genes that fall shortest of the mimic's."""
        return _top_hundredth(-self._signed_deviance(states, hold))

    def excess(self, states: Likelihood, hold: Hold) -> np.ndarray:
        return _top_hundredth(self._signed_deviance(states, hold))

    def own_genes(self, types: np.ndarray, resolution: float) -> np.ndarray:
        """The log of the fold by which its three best genes exceed every type. The reference's cells lack genes that
        are rarer than `resolution` by chance."""
        folds = self.at_least(2) / types.max(axis=0).clip(resolution)
        return np.log(np.sort(folds, axis=1)[:, -3:].clip(0.1)).mean(axis=1)

    def refuted(self, mimics: np.ndarray, types: np.ndarray, bulk: np.ndarray) -> np.ndarray:
        """Profiles x types: from 0 where a type's markers are there as in the mimic, to 1 where they are absent."""
        ratios = (self.shares + self.slack) / (mimics + self.slack)
        levels = np.column_stack([_marker_level(ratios, own) for own in _markers(types, bulk)])
        return 1 - np.minimum(levels / _MARKERS_OF_A_STATE, 1) ** 2

    def _signed_deviance(self, states: Likelihood, hold: Hold) -> np.ndarray:
        found, expected = ((each + self.slack) * _DEPTH for each in (self.shares, self.mimics(states, hold)[0]))
        size = 1 / _DISPERSION
        half = found * np.log(found / expected) - (found + size) * np.log((found + size) / (expected + size))
        return 2 * half * np.sign(found - expected)


def _top_hundredth(deviances: np.ndarray) -> np.ndarray:
    n_genes = max(3, deviances.shape[1] // 100)
    return np.sort(deviances.clip(0), axis=1)[:, -n_genes:].mean(axis=1) + 0.02


def _markers(types: np.ndarray, bulk: np.ndarray) -> list[np.ndarray]:
    """Against the two types that have most of a gene, so that a type with one close relative still has markers."""
    shares = types + 2e-5
    highest = np.sort(shares, axis=0)[-3:]
    rivals = (highest.sum(axis=0) - np.maximum(shares, highest[0])) / (len(highest) - 1)
    scores = np.log(shares / rivals).clip(0, 3) * (shares * bulk) ** 0.15 * (shares > 1.5 * rivals)
    return [np.argsort(-score, kind="stable")[: min(_MARKERS, np.count_nonzero(score))] for score in scores]


def _marker_level(ratios: np.ndarray, markers: np.ndarray) -> np.ndarray:
    """A type with too few markers cannot be refuted."""
    return np.minimum(ratios[:, markers], 1).mean(axis=1) if len(markers) >= _LEAST_MARKERS else np.ones(len(ratios))

"""The evidence that a candidate is a missing type, and not a state of a known one.

Every candidate differs from the reference, as the tissue's states do, and by how much depends on the assay and the
patient. So each is judged against the others, among which a missing type stands out. What makes it stand out depends on
that distance too. Beside a close reference it has the known types' markers in new ratios. Beside a far one, as most
sections have, states do as well, and what tells is genes that no type has.
"""

from itertools import permutations
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from spotatlas.model.tuned.genes import DISPERSION, TissueFit
from spotatlas.model.tuned.likelihood import Hold, shares_of, sums_along

# `python -m benchmarks.score` gives these. The weights are in the order of `Evidence.terms`.
WEIGHTS = np.array(
    [
        [0.49, 0.31, 0.84, 0.22, -0.14, 0.45, 2.11, 1.78, 6.47, 0.29, 0.35, 0.8, -1.11, -0.09],
        [-0.45, 0.88, -0.71, 0.56, 0.65, 0.81, 0.36, -0.25, 4.18, 0.34, 0.54, 0.38, -0.84, 0.09],
    ]
)
LIKELY_SCORE, SURE_SCORE = 2.0, 2.84
USUAL_MEASURES = np.array([-4.55, 3.06, -1.11, 2.05, -2.07, -0.5])  # those of a state

_LEAST_MISFIT = 0.1  # smaller ones differ only by chance
_FAR_GAIN, _FAR_WIDTH = -3.7, 0.6  # in the log of the peers' gain
_MOST_SPOTS, _ROUNDS = 1000, 15


class Evidence(NamedTuple):
    measures: np.ndarray  # candidates x measures, the log of the gain first
    is_peer: np.ndarray  # candidates x those that each is judged against
    is_real: np.ndarray  # for each candidate: it is more than chance counts
    misfit: float  # of the known types

    @property
    def is_far(self) -> bool:
        return self.farness() > 0.5

    def farness(self) -> float:
        """From 0, where the peers add little to the reference, to 1. A missing type raises the gain of all peers but
        its own, so the least counts."""
        of_peers = self._of_peers()[self.is_real & ~self._is_alone(), 0]
        return float(expit((min(of_peers, default=USUAL_MEASURES[0]) - _FAR_GAIN) / _FAR_WIDTH))

    def terms(self) -> np.ndarray:
        """Those for a close reference, and then the same for a far one."""
        of_tissue = np.tile([np.log(max(self.misfit / _LEAST_MISFIT, 1)), 1], (len(self.measures), 1))
        terms = np.hstack([self.measures - USUAL_MEASURES, self.measures - self._of_peers(), of_tissue])
        farness = self.farness()
        return np.hstack([(1 - farness) * terms, farness * terms])

    def score(self) -> np.ndarray:
        return np.where(self.is_real, self.terms() @ WEIGHTS.ravel(), -np.inf)

    def _is_alone(self) -> np.ndarray:
        return self.is_peer.sum(axis=1) == self.is_peer.diagonal()

    def _of_peers(self) -> np.ndarray:
        """Their mean measures. One without another peer is given a made-up one."""
        peers = np.vstack([self.measures, np.minimum(USUAL_MEASURES, self.measures.mean(axis=0))])
        return shares_of(np.column_stack([self.is_peer, self._is_alone()]).astype(float)) @ peers


def gains(
    states: TissueFit, candidates: np.ndarray, maps: np.ndarray, counts: sparse.csr_matrix, hold: Hold
) -> np.ndarray:
    """The log likelihood, per count, that each candidate adds to the states. Each is tried alone, so a type that has
    split over several loses nothing by it.

    The spots are fitted on half of the genes, and scored on the other half. Among shallow spots, a component can make
    any rare gene its own by picking the spots that have a count of it, but that predicts no other gene.
    """
    rows, weights = _sampled(maps)
    counts = counts[rows]
    by_level, gained = np.argsort(states.bulk, kind="stable"), np.zeros(len(candidates))
    for fitted, scored in permutations([np.sort(by_level[::2]), np.sort(by_level[1::2])]):
        spots, observed = hold(counts[:, fitted]), counts[:, scored].toarray()
        settled = spots.solve(states.of_genes(fitted).likelihood(), rounds=_ROUNDS)
        start = np.column_stack([settled, 0.05 * settled.sum(axis=1) + 1e-3])
        trials = [(states, settled), *((states._replace(free=each[None]), start) for each in shares_of(candidates))]
        scores = [
            _log_likelihoods(
                observed, spots.solve(fit.of_genes(fitted).likelihood(), own, _ROUNDS), fit.of_genes(scored)
            )
            for fit, own in trials
        ]
        gained += np.subtract(scores[1:], scores[0]) @ weights
    return gained / max(sums_along(counts, 1) @ weights, 1)


def _sampled(maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some spots, and how many each stands for. An even sample could miss all those of a rare population."""
    if len(maps) <= _MOST_SPOTS:
        return np.arange(len(maps)), np.ones(len(maps))
    chances = (_MOST_SPOTS * shares_of(1 / len(maps) + shares_of(maps.T).mean(axis=0, dtype=float))).clip(max=1)
    rows = np.flatnonzero(np.diff(np.floor(np.cumsum(chances)), prepend=0))
    return rows, 1 / chances[rows]


def _log_likelihoods(observed: np.ndarray, signal: np.ndarray, fit: TissueFit) -> np.ndarray:
    likelihood = fit.likelihood()
    means = observed.sum(axis=1, keepdims=True) * (shares_of(signal @ likelihood.profiles) + likelihood.floor) + 1e-12
    terms = observed * np.log(means) - (observed + 1 / DISPERSION) * np.log1p(DISPERSION * means)
    return terms.sum(axis=1, dtype=float)

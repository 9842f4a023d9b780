"""The evidence that a candidate is a missing type, and not a state of a known one.

Every candidate differs from the reference, as the tissue's states do, and by how much depends on the assay and the
patient. So each is judged against the others, among which a missing type stands out.
"""

from itertools import permutations
from typing import NamedTuple

import numpy as np
from scipy import sparse

from spotatlas.model.tuned.genes import DISPERSION, TissueFit
from spotatlas.model.tuned.likelihood import Hold, shares_of

# `python -m benchmarks.score` gives these. The weights are in the order of `Evidence.terms`.
WEIGHTS = np.array([0.37, 0.65, -0.17, 0.09, 1.99, 1.65, 4.94, 0.6, -1.44])
LIKELY_SCORE, SURE_SCORE = 5.76, 7.01
USUAL_MEASURES = np.array([-4.65, 2.96, -1.15, 1.99])  # those of a state, for want of peers

_LEAST_MISFIT = 0.1  # smaller ones differ only by chance
_MOST_SPOTS, _ROUNDS = 1000, 15


class Evidence(NamedTuple):
    measures: np.ndarray  # candidates x the logs of their gain, marker distance, share in markers and own genes' fold
    is_peer: np.ndarray  # candidates x those that each is judged against
    is_real: np.ndarray  # for each candidate: it is more than chance counts
    misfit: float  # of the known types

    def terms(self) -> np.ndarray:
        # One without another peer is given a made-up one.
        is_alone = self.is_peer.sum(axis=1) == self.is_peer.diagonal()
        peers = np.vstack([self.measures, np.minimum(USUAL_MEASURES, self.measures.mean(axis=0))])
        usual = shares_of(np.column_stack([self.is_peer, is_alone]).astype(float)) @ peers
        misfit = np.full(len(usual), np.log(max(self.misfit, _LEAST_MISFIT)))
        return np.column_stack([self.measures, self.measures - usual, misfit])

    def score(self) -> np.ndarray:
        return np.where(self.is_real, self.terms() @ WEIGHTS, -np.inf)


def gains(states: TissueFit, candidates: np.ndarray, counts: sparse.csr_matrix, hold: Hold) -> np.ndarray:
    """The log likelihood, per count, that each candidate adds to the states. Each is tried alone, so a type that has
    split over several loses nothing by it.

    The spots are fitted on half of the genes, and scored on the other half. Among shallow spots, a component can make
    any rare gene its own by picking the spots that have a count of it, but that predicts no other gene.
    """
    counts = counts[np.linspace(0, counts.shape[0] - 1, min(counts.shape[0], _MOST_SPOTS)).astype(int)]
    by_level, gained = np.argsort(states.bulk, kind="stable"), np.zeros(len(candidates))
    for fitted, scored in permutations([np.sort(by_level[::2]), np.sort(by_level[1::2])]):
        spots, observed = hold(counts[:, fitted]), counts[:, scored].toarray()
        settled = spots.solve(states.of_genes(fitted).likelihood(), rounds=_ROUNDS)
        start = np.column_stack([settled, 0.05 * settled.sum(axis=1) + 1e-3])
        trials = [(states, settled), *((states._replace(free=each[None]), start) for each in shares_of(candidates))]
        scores = [
            _log_likelihood(
                observed, spots.solve(fit.of_genes(fitted).likelihood(), own, _ROUNDS), fit.of_genes(scored)
            )
            for fit, own in trials
        ]
        gained += np.subtract(scores[1:], scores[0])
    return gained / max(counts.sum(), 1)


def _log_likelihood(observed: np.ndarray, signal: np.ndarray, fit: TissueFit) -> float:
    likelihood = fit.likelihood()
    means = observed.sum(axis=1, keepdims=True) * (shares_of(signal @ likelihood.profiles) + likelihood.floor) + 1e-12
    terms = observed * np.log(means) - (observed + 1 / DISPERSION) * np.log1p(DISPERSION * means)
    return float(terms.sum(dtype=float))

"""Profiles from few cells. A gene that six cells happen to lack is not absent, and each of its counts in a spot would
speak against their type. So a profile is drawn towards what the others predict, by as much as the data ask for."""

import numpy as np
from scipy.special import gammaln

from spotatlas.model.tuned.likelihood import shares_of

_STRENGTHS = np.array([0.3, 1.5, 8, 40], np.float32)[:, None]  # shapes of the Gamma priors that a gene can have
_CELL_DISPERSION = 0.25  # of a gene, between the cells of one type
_ROUNDS = 20


def shrunk(sums: np.ndarray, n_cells: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """The posterior mean of each row of `sums`, whose prior mean has the shape of that row of `priors`.

    The prior is a mixture of strengths, whose weights are learnt over the row's genes. So a marker keeps its level.
    """
    return np.array([_shrunk_row(*row) for row in zip(sums, n_cells, priors, strict=True)], np.float32)


def _shrunk_row(sums: np.ndarray, n_cells: float, prior: np.ndarray) -> np.ndarray:
    expected = (prior * (sums.sum() / max(prior.sum(), 1e-30)) + 1e-9).astype(np.float32)
    worth = 1 / (1 + _CELL_DISPERSION * expected / max(n_cells, 1))  # many counts of one cell are not independent
    seen, exposure = (sums * worth).astype(np.float32), expected * worth
    logs = _STRENGTHS * np.log(_STRENGTHS) - (_STRENGTHS + seen) * np.log(_STRENGTHS + exposure)
    logs[:, seen > 0] += gammaln(_STRENGTHS + seen[seen > 0]) - gammaln(_STRENGTHS)
    likelihood = np.exp(logs - logs.max(axis=0)) + np.float32(1e-20)
    weights = np.full(len(_STRENGTHS), 1 / len(_STRENGTHS), np.float32)
    for _ in range(_ROUNDS):
        weights = weights * (likelihood @ (1 / (weights @ likelihood))) / len(sums) + np.float32(1e-4)
    posterior = weights[:, None] * likelihood
    return expected * (posterior * (_STRENGTHS + seen) / (_STRENGTHS + exposure)).sum(axis=0) / posterior.sum(axis=0)


def shrunk_types(sums: np.ndarray, n_cells: np.ndarray) -> np.ndarray:
    """Each type's mean counts, drawn towards the mean profile of all types."""
    usual = shares_of(sums).mean(axis=0) + 1e-9
    return shrunk(sums, n_cells, np.broadcast_to(usual, sums.shape)) / n_cells.clip(1)[:, None].astype(np.float32)

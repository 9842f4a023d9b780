"""The intervals at the edges of what a run may be given, on spots drawn from the model."""

import numpy as np
import pytest

from spotatlas.cli.simulate import make_tissue
from spotatlas.uncertainty.intervals import CellNoise, counting_variance, interval, presence
from spotatlas.uncertainty.spot_model import fit_spots


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("n_types", "depth"), [(2, 50), (2, 1e6), (6, 20), (6, 100), (40, 30), (40, 5000)])
def test_counting_noise_alone_is_covered_from_a_few_dozen_counts_on(n_types, depth):
    rng = np.random.default_rng(0)
    profiles = make_tissue(600, n_types).signatures.to_numpy(np.float32).T
    profiles /= profiles.sum(axis=1, keepdims=True)
    true = rng.dirichlet(np.full(n_types, 2 / n_types), 100)
    counts = rng.poisson(depth * true @ profiles).astype(np.float32)
    has_counts = counts.any(axis=1)

    signal, information = fit_spots(counts[has_counts], profiles, np.zeros(600))
    shares, none = signal / signal.sum(axis=1, keepdims=True), np.zeros(n_types)
    counting = counting_variance(signal, information)
    low, high = interval(shares, counting, CellNoise(none, none), none, np.ones(len(shares)))

    true = true[has_counts]
    assert ((low >= 0) & (low <= shares) & (shares <= high) & (high <= 1)).all()
    assert ((low <= true) & (true <= high)).mean() > 0.8
    calls = presence(low, high, 0.05)
    assert (calls == np.where(true >= 0.05, -1, 1)).sum() <= 0.1 * np.count_nonzero(calls)


@pytest.mark.parametrize("n_types", [2, 30, 70])
def test_the_counting_variance_is_that_of_the_inverted_fisher_matrix(n_types):
    rng = np.random.default_rng(0)
    signal, roots = rng.gamma(2, size=(4, n_types)), rng.gamma(0.3, size=(4, n_types, 200))
    information = roots @ roots.mT
    for own, matrix, found in zip(signal, information, counting_variance(signal, information.T), strict=True):
        shares, fisher = own / own.sum(), matrix * own.sum() ** 2
        fall = shares[:, None] ** 2 * (np.diag(fisher)[:, None] - fisher**2 / np.diag(fisher)) / 2
        prior = (0.6 * shares @ np.exp(-fall / 4)) ** 2 + 4 / np.diag(fisher)
        to_shares = np.eye(n_types) - shares[:, None]
        covariance = to_shares @ np.linalg.inv(fisher + np.diag(1 / prior)) @ to_shares.T
        np.testing.assert_allclose(found, np.diag(covariance), rtol=1e-5)

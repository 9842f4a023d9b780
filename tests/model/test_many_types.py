"""Thirty similar types with an exact reference, where counting noise alone can mislead the fit."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from benchmarks.measures import correlation
from spotatlas.engine.direct.cpu import CpuSpots
from spotatlas.model.tuned.learning import Sample, fit_components, learn
from spotatlas.model.tuned.likelihood import shares_of

pytestmark = pytest.mark.slow
N_TYPES, N_GENES = 30, 1500


def sample_of(shares, depth, rng, *, cells_per_spot):
    levels = rng.lognormal(0, 1.6, N_GENES) * rng.lognormal(0, 0.7, (N_TYPES, N_GENES))
    signatures = shares_of(levels * np.where(rng.random(levels.shape) < 0.01, 10, 1)).astype(np.float32)
    counts = sparse.csr_matrix(rng.poisson(depth * shares_of(shares @ signatures * rng.gamma(4, size=N_GENES))))
    is_usable = np.ones(N_GENES, bool)
    return Sample(counts, signatures, None, np.empty(0, int), is_usable, ~is_usable, cells_per_spot, 0)


def bins(n_bins, rng):
    """Each holds parts of two cells."""
    kinds = rng.choice(N_TYPES, (2, n_bins), p=rng.dirichlet(np.ones(N_TYPES)))
    first = rng.beta(3, 1, (n_bins, 1))
    return first * np.eye(N_TYPES)[kinds[0]] + (1 - first) * np.eye(N_TYPES)[kinds[1]]


@pytest.mark.parametrize("seed", range(2))
def test_rare_types_do_not_grow_at_the_cost_of_common_ones(seed):
    rng = np.random.default_rng(seed)
    mixtures = rng.dirichlet(np.full(8, 0.3), 1500) @ rng.dirichlet(np.full(N_TYPES, 0.2), 8)
    shares = shares_of(rng.gamma(40 * mixtures + 1e-3))
    found = shares_of(fit_components(sample_of(shares, 4000, rng, cells_per_spot=8), CpuSpots).whole.signal)
    assert np.polyfit(shares.mean(axis=0), found.mean(axis=0), 1)[0] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("seed", range(2))
def test_the_read_out_keeps_a_bins_leading_type(seed):
    rng = np.random.default_rng(seed)
    shares = bins(4000, rng)
    sample = sample_of(shares, 140, rng, cells_per_spot=1)
    model = learn(sample, CpuSpots).model
    spots = model.spot_model
    fitted = spots.fitted_spots(CpuSpots(sample.counts[:, spots.genes]).solve(spots.likelihood) @ spots.owners)
    before, after = (
        np.mean(each.argmax(axis=1) == shares.argmax(axis=1)) for each in (fitted.shares, model.read_out(fitted)[0])
    )
    assert after > before - 0.005


@pytest.mark.parametrize("seed", range(4))
def test_shallow_bins_make_no_unknown_population(seed):
    rng = np.random.default_rng(seed)
    sample = sample_of(bins(5000, rng), rng.gamma(5, 3, (5000, 1)), rng, cells_per_spot=1)
    assert not len(fit_components(sample, CpuSpots).nearest_types)


def test_shallow_bins_still_show_a_missing_type():
    rng = np.random.default_rng(0)
    shares = bins(5000, rng)
    sample, missing = sample_of(shares, rng.gamma(5, 10, (5000, 1)), rng, cells_per_spot=1), shares.sum(axis=0).argmax()
    found = fit_components(replace(sample, signatures=np.delete(sample.signatures, missing, axis=0)), CpuSpots)
    unknown = shares_of(found.counts_by_owner())[:, N_TYPES - 1 :].sum(axis=1)
    assert correlation(unknown, shares[:, missing]) >= 0.75

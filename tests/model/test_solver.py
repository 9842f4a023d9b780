"""The spots' solvers and the read-out's gradients, against the plain formulas."""

from dataclasses import fields, replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy import optimize, sparse

from spotatlas.engine.direct.cpu import CpuSpots
from spotatlas.engine.direct.gpu import TorchSpots
from spotatlas.model.tuned.likelihood import PSEUDO_COUNT, Likelihood, shares_of
from spotatlas.model.tuned.read_out import LOWER_LEVEL, UPPER_LEVEL, FittedSpots, ReadOut

solvers = pytest.mark.parametrize("hold", [CpuSpots, partial(TorchSpots, torch.device("cpu"))], ids=["numba", "torch"])


def problem(n_components, depth):
    """The last spot has no counts."""
    rng = np.random.default_rng(n_components)
    profiles = shares_of(rng.gamma(0.4, size=(n_components, 150))).astype(np.float32)
    means = depth * rng.dirichlet(np.full(n_components, 0.5), 8) @ profiles
    counts = rng.poisson(rng.gamma(10, means / 10)) * (np.arange(8) < 7)[:, None]
    return counts, Likelihood(profiles, 0.02 * profiles.mean(axis=0), rng.uniform(0.02, 0.2, 150).astype(np.float32))


def most_likely(counts, likelihood, cost=0):
    profiles, floor, dispersion = (each.astype(float) for each in likelihood)

    def loss(logs):
        mean = np.exp(logs) @ profiles + counts.sum() * floor
        negative_binomial = counts * np.log(mean) - (counts + 1 / dispersion) * np.log1p(dispersion * mean)
        prior = PSEUDO_COUNT * logs - cost * np.exp(logs)
        return -np.where(counts > 0, negative_binomial, -mean).sum() - prior.sum()

    start = np.full(len(profiles), np.log(max(counts.sum(), 1) / len(profiles)))
    return np.exp(optimize.minimize(loss, start, method="L-BFGS-B", bounds=[(-9, 12)] * len(start), tol=1e-14).x)


@solvers
@pytest.mark.parametrize(("n_components", "depth"), [(2, 15), (5, 3000), (9, 300)])
def test_a_spots_signal_is_the_maximum_of_its_likelihood(hold, n_components, depth):
    counts, likelihood = problem(n_components, depth)
    expected, spots = np.array([most_likely(row, likelihood) for row in counts]), hold(sparse.csr_matrix(counts))
    np.testing.assert_allclose(spots.solve(likelihood, rounds=500), expected, atol=0.001 * depth)
    np.testing.assert_allclose(spots.solve(likelihood), expected, atol=0.01 * depth)


@solvers
def test_a_cost_enters_as_the_slope_of_a_prior(hold):
    counts, likelihood = problem(5, 300)
    costs = np.random.default_rng(0).random((len(counts), 5))
    expected = [most_likely(row, likelihood, cost) for row, cost in zip(counts, costs, strict=True)]
    np.testing.assert_allclose(
        hold(sparse.csr_matrix(counts)).step(likelihood, None, 500, costs)[0], expected, atol=0.3
    )


@solvers
def test_the_tally_has_the_weighted_counts_of_each_component(hold):
    counts, likelihood = problem(5, 300)
    signal, tally = hold(sparse.csr_matrix(counts)).step(likelihood, None, 3)
    mean = signal @ likelihood.profiles + counts.sum(axis=1, keepdims=True) * likelihood.floor
    weight = 1 / (1 + likelihood.dispersion * mean * (counts > 0))
    np.testing.assert_allclose(tally.observed, signal.T @ (weight * counts / mean) * likelihood.profiles, atol=1e-3)
    np.testing.assert_allclose(tally.expected, signal.T @ weight * likelihood.profiles, atol=1e-3)
    floors = counts.sum() * likelihood.floor.sum()  # which no step changes
    assert tally.misfit == pytest.approx(((counts - mean) ** 2 * weight / mean).sum() - floors, rel=1e-3)


def test_no_spots_signal_depends_on_anothers():
    counts, likelihood = problem(5, 300)
    alone = [CpuSpots(sparse.csr_matrix(row)).solve(likelihood)[0] for row in counts]
    np.testing.assert_array_equal(CpuSpots(sparse.csr_matrix(counts)).solve(likelihood), alone)


@pytest.mark.parametrize("name", [each.name for each in fields(ReadOut) if each.name != "trust"])
def test_the_read_outs_gradients_equal_finite_differences(name):
    rng, names = np.random.default_rng(0), [each.name for each in fields(ReadOut)]
    shares, truth, disputed = rng.dirichlet(np.ones(4), (3, 20))
    spots, untrained = FittedSpots(shares, rng.uniform(10, 5000, 20), rng.random(20)), ReadOut._untrained(4, rng)
    network = ReadOut(*(each + rng.normal(0, 0.1, each.shape) for each in vars(untrained).values()))
    middle = network._forward(spots)[0]  # the bounds are trained about a middle that they do not move

    def loss(change):
        proportions, down, up = replace(network, **{name: getattr(network, name) + change})._forward(spots)[:3]
        bounds = {LOWER_LEVEL: middle * down, UPPER_LEVEL: middle + (1 - middle) * up}
        pinball = sum(((disputed - bound) * (level - (disputed < bound))).sum() for level, bound in bounds.items())
        return (np.sqrt(((proportions - truth) ** 2).sum(axis=1) + 1e-3).sum() + pinball) / len(truth)

    gradient = network._gradients(spots, truth, disputed)[names.index(name)]
    for change in 1e-4 * rng.normal(size=(3, *gradient.shape)):
        assert (loss(change) - loss(-change)) / 2 == pytest.approx((gradient * change).sum(), rel=0.02, abs=1e-7)

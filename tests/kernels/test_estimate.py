from itertools import product

import numpy as np
import pytest
import torch

from spotatlas.engine.kernels.estimate import Estimate
from spotatlas.engine.kernels.sampling import Sampling
from spotatlas.engine.kernels.sweep import Factors, Sweep, Wanted
from tests.kernels.cases import problem


def moved(factors, spread):
    generator = torch.Generator().manual_seed(0)
    return Factors(*(each * (spread * torch.randn(each.shape, generator=generator)).exp() for each in factors))


@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_errors_of_samples_average_out(is_sparse):
    case, generator = problem((300, 7, 170), 900, 4, is_sparse=is_sparse), np.random.default_rng(0)
    likelihood, factors = case.on("numba")
    estimate = Estimate(likelihood, Sampling(likelihood.counts, 4), with_genes=True)
    if not is_sparse:
        estimate.anchor(moved(factors, 0.3))
    sweeps = []
    for _ in range(400):
        estimate.resample(generator, with_value=True)
        sweeps.append(estimate(factors, Wanted()))

    exact, mean = case.answer(), Sweep(*(torch.stack(parts).double().mean(0) for parts in zip(*sweeps, strict=True)))
    singly = [case.errors(sweep, exact) for sweep in sweeps[:40]]

    for name, error in case.errors(mean, exact).items():
        assert error < np.mean([errors[name] for errors in singly]) / 5, name


def test_at_its_anchor_the_estimate_is_exact():
    case = problem((300, 170), 900, 4)
    likelihood, factors = case.on("numba")
    estimate = Estimate(likelihood, Sampling(likelihood.counts, 4), with_genes=True)

    estimate.anchor(factors)
    estimate.resample(np.random.default_rng(0), with_value=True)

    assert max(case.errors(estimate(factors, Wanted()), case.answer()).values()) < 1e-4


@pytest.mark.parametrize(("multiple", "is_sparse"), list(product([1, 2, 512], [False, True])))
def test_a_sample_stays_within_its_sections(multiple, is_sparse):
    counts = problem((1, 0, 500, 97), 900, 4, is_sparse=is_sparse).counts()
    sampling, generator = Sampling(counts, 4, multiple), np.random.default_rng(0)

    for _ in range(50):
        for part in sampling.draw(generator):
            first, n_spots, stride = part.spots.T
            assert all(first >= counts.starts[:-1])
            assert all(first + (n_spots - 1) * stride < counts.starts[1:])
            assert all(first + n_spots * stride >= counts.starts[1:])
            assert not set(part.tiles) & set(sampling.always.tiles)

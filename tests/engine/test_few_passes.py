"""Fits that read samples of the counts, against fits that read them all."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse

from benchmarks.exact_loss import exact_loss
from benchmarks.measures import correlation, proportions
from spotatlas.engine.interface import Hardware, load_engine
from spotatlas.engine.kernels import sampling
from spotatlas.engine.kernels.estimate import Estimate
from spotatlas.engine.progress import Checkpoint
from tests.engine.problems import pose, simulated

pytestmark = pytest.mark.slow


@pytest.fixture
def fit(tmp_path, monkeypatch):
    """A small problem is then sampled as a large one would be."""
    monkeypatch.setitem(sampling._LEAST_ENTRIES, "cpu", 0)

    def run(problem, name="fit", worthwhile=0.6):
        monkeypatch.setattr(sampling, "_WORTHWHILE", worthwhile)
        return load_engine("fused")(problem, Hardware("cpu"), tmp_path / f"{name}.pt")

    return run


def deep(**others):
    return simulated((600, 500), n_genes=1900, **others)[0]


def shallow():
    problem, rng = deep(), np.random.default_rng(0)
    thinned = [sparse.csr_matrix(rng.binomial(section.counts.toarray(), 0.005)) for section in problem.sections]
    return pose(dict(enumerate(thinned)), problem.signatures)


@pytest.mark.parametrize("make", [deep, shallow])
def test_a_few_dozen_passes_give_the_answer_of_one_in_each_step(fit, make):
    problem = make()

    few, every = fit(problem), fit(problem, "exact", worthwhile=0)

    assert few.record.converged
    assert few.record.passes < 48
    assert every.record.passes == every.record.steps
    assert correlation(*(proportions(each.sites["w_sf"].mean()) for each in (few, every))) > 0.995
    assert exact_loss(problem, few.sites, 20) < 1.001 * exact_loss(problem, every.sites, 20)


def test_a_fit_goes_over_to_exact_passes_where_its_samples_mislead(fit, monkeypatch):
    add_samples, generator = Estimate._add_samples, torch.Generator().manual_seed(0)

    def add_with_errors(self, out, *arguments, **named):
        add_samples(self, out, *arguments, **named)
        out.d_amounts.add_(torch.randn(out.d_amounts.shape, generator=generator) * 3 * out.d_amounts.abs().mean())

    problem = deep(max_steps=900)
    sound = fit(problem, "sound")
    monkeypatch.setattr(Estimate, "_add_samples", add_with_errors)

    misled = fit(problem)

    assert misled.record.passes > misled.record.steps - 250
    assert exact_loss(problem, misled.sites, 20) < 1.001 * exact_loss(problem, sound.sites, 20)


def test_a_resumed_fit_reads_the_same_samples(fit, monkeypatch):
    problem, save = deep(max_steps=120), Checkpoint.save
    whole = fit(problem, "whole")

    def save_then_die(self, make_state):
        save(self, make_state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "is_due", True)
        patch.setattr(Checkpoint, "save", save_then_die)
        with pytest.raises(KeyboardInterrupt):
            fit(problem)
    resumed = fit(problem)

    assert resumed.record.passes == whole.record.passes < 20
    np.testing.assert_array_equal(resumed.sites["w_sf"], whole.sites["w_sf"])


def test_spots_are_fitted_from_samples_with_the_shared_sites_held(fit):
    problem = deep(max_steps=450)
    joint = fit(problem, "joint")

    held = fit(replace(problem, frozen=joint.shared_sites()))

    assert held.record.passes < 48
    assert correlation(*(proportions(each.sites["w_sf"].mean()) for each in (held, joint))) > 0.995


@pytest.mark.parametrize("make", [deep, shallow])
def test_the_gpus_pytorch_code_gives_the_cpus_fit(fit, request, make):
    problem = replace(make(), max_steps=300)
    expected = fit(problem, "numba")
    request.getfixturevalue("without_numba")

    found = fit(problem)

    assert (found.record.kernel, found.record.passes < 48) == ("PyTorch", True)
    assert correlation(*(proportions(each.sites["w_sf"].mean()) for each in (found, expected))) > 0.99
    assert found.record.losses[-1] == pytest.approx(expected.record.losses[-1], rel=0.002)

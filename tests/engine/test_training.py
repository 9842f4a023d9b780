import logging
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.measures import correlation, proportions
from spotatlas.core.errors import UserError
from spotatlas.core.units import GIB
from spotatlas.engine.fit import SECTION_SITES, SPOT_SITES
from spotatlas.engine.interface import Hardware, InMemory, load_engine
from tests.engine.problems import simulated

pytestmark = pytest.mark.slow
CPU = Hardware("cpu")


class Killed(BaseException):
    pass


@pytest.fixture
def fit(tmp_path):
    return lambda problem, engine="fused", name="fit": load_engine(engine)(problem, CPU, tmp_path / f"{name}.pt")


def test_a_fit_recovers_the_truth_and_logs_its_device_and_progress(fit, caplog):
    problem, truth = simulated((100, 80), n_genes=400)
    with caplog.at_level(logging.INFO, "spotatlas"):
        result = fit(problem)

    assert correlation(proportions(result.sites["w_sf"].mean()), proportions(truth)) > 0.95
    assert result.record.converged
    assert result.record.device == "cpu (1 thread)"
    assert "Device: cpu (1 thread)" in caplog.text
    assert "0:00:00 left" in caplog.text


@pytest.mark.parametrize("max_steps", [1, 2, 10, 61])
def test_max_steps_cuts_a_fit_short_and_says_so(fit, max_steps):
    record = fit(simulated(max_steps=max_steps)[0]).record
    assert (record.steps, record.loss_steps[-1], record.converged) == (max_steps, max_steps, False)


@pytest.mark.parametrize("engine", ["fused", "cell2location"])
def test_a_notebooks_own_data_do_not_count_as_the_fits_memory(fit, engine):
    own = np.ones(2 * GIB, np.uint8)
    assert 0 < fit(simulated(max_steps=2)[0], engine).record.peak_bytes < own.nbytes


def test_the_seed_and_the_threads_settle_every_bit(tmp_path):
    def abundance(seed, name):
        problem, _ = simulated((300, 200), max_steps=20, seed=seed)
        return load_engine("fused")(problem, Hardware("cpu", threads=2), tmp_path / name).sites["w_sf"]

    first = abundance(0, "first.pt")

    np.testing.assert_array_equal(abundance(0, "again.pt"), first)
    assert not np.array_equal(abundance(1, "other.pt"), first)


@pytest.mark.xdist_group("stock")
@pytest.mark.parametrize("engine", ["fused", "cell2location"])
def test_a_resumed_fit_gives_the_undisturbed_answer(fit, monkeypatch, caplog, engine):
    from spotatlas.engine.progress import Checkpoint

    problem, _ = simulated(max_steps=330 if engine == "fused" else 12, large_background=True)
    whole = fit(problem, engine, "whole")
    save, saves = Checkpoint.save, []

    def save_then_die(self, make_state):
        save(self, make_state)
        saves.append(self)
        if len(saves) == 3:
            raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "is_due", True)
        patch.setattr(Checkpoint, "save", save_then_die)
        with pytest.raises(Killed):
            fit(problem, engine)
    with caplog.at_level(logging.INFO, "spotatlas"):
        resumed = fit(problem, engine)

    assert "Resuming from step" in caplog.text
    assert resumed.record.steps == whole.record.steps
    assert resumed.record.held_background == (engine == "fused")
    np.testing.assert_array_equal(resumed.sites["w_sf"], whole.sites["w_sf"])


def test_a_damaged_checkpoint_is_not_used(fit, tmp_path):
    (tmp_path / "fit.pt").write_bytes(b"\0" * 100)
    assert fit(simulated(max_steps=3)[0]).record.steps == 3


def test_a_step_that_is_not_finite_is_undone(fit, monkeypatch):
    from spotatlas.engine.schedule import Schedule

    rate = Schedule.rate
    monkeypatch.setattr(Schedule, "rate", lambda s, step: 1e30 if (step, s.setbacks) == (60, 0) else rate(s, step))
    result = fit(simulated(max_steps=150)[0])

    assert (result.record.setbacks, result.record.steps) == (1, 150)
    assert all(np.isfinite(site.mean()).all() for site in result.sites.values())


def test_a_fit_that_keeps_diverging_ends_with_a_message(fit):
    problem, _ = simulated(max_steps=15)
    with pytest.raises(UserError, match="diverged after step 0, also at 1/8 of the learning rate"):
        fit(replace(problem, signatures=problem.signatures * np.float32(1e34)))


def test_frozen_sites_stay_as_given(fit):
    problem, _ = simulated(max_steps=20)
    shared = fit(problem, name="first").shared_sites()
    shared |= {name: shared[name].rows(np.array([2, 0])) for name in SECTION_SITES}
    others = replace(problem, sections=problem.sections[::-2], detection_alpha=problem.detection_alpha[:2])

    second = fit(replace(others, frozen=shared))

    assert second.sites.keys() - shared.keys() == set(SPOT_SITES)
    np.testing.assert_array_equal(second.sites["s_g_gene_add"].loc, shared["s_g_gene_add"].loc)


def test_spots_without_counted_nuclei_leave_the_model_as_it_is(fit):
    problem, _ = simulated(max_steps=20)
    uncounted = replace(problem, nuclei=np.full(70, np.nan, np.float32), nuclei_error=0.2)
    np.testing.assert_array_equal(fit(uncounted, name="a").sites["w_sf"].loc, fit(problem, name="b").sites["w_sf"].loc)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("hardware", [Hardware("cuda"), Hardware("auto", was_given_gpu=True)])
def test_a_job_that_cannot_use_its_gpu_fails(tmp_path, hardware):
    with pytest.raises(UserError, match="should train on a GPU, but PyTorch"):
        load_engine("fused")(simulated()[0], hardware, tmp_path / "fit.pt")


def test_running_out_of_gpu_memory_names_the_setting():
    from spotatlas.engine.devices import explaining_out_of_memory

    with pytest.raises(UserError, match=r"Lower chunking\.memory_gb"), explaining_out_of_memory():
        raise torch.OutOfMemoryError


def test_the_fingerprint_follows_everything_that_changes_the_answer():
    problem, _ = simulated()
    counts = problem.sections[0].counts.copy()
    counts.data[5] += 1
    changes = [
        {},
        {"sections": [InMemory(counts), *problem.sections[1:]]},
        {"signatures": problem.signatures[:, ::-1]},
        {"cells_per_spot": 9},
        {"detection_mean": 1.0},
        {"detection_alpha": np.array([20, 20, 21], np.float32)},
        {"seed": 1},
        {"large_background": True},
        {"max_steps": 5},
        {"nuclei": np.ones(70, np.float32), "nuclei_error": 0.2},
        {"nuclei": np.ones(70, np.float32), "nuclei_error": 0.3},
    ]
    prints = {replace(problem, **change).fingerprint() for change in changes}

    assert len(prints) == len(changes)
    assert simulated()[0].fingerprint() in prints


def test_a_large_group_loading_cannot_also_be_wide():
    from benchmarks.exact_loss import shard_at
    from spotatlas.core.lognormal import LogNormal

    loc = np.full((70, 50), -2, np.float32)
    loc[0] = 3
    shard = shard_at(simulated()[0], {"z_sr_groups_factors": LogNormal(loc, np.full_like(loc, 2))})

    shard.step(next(shard.noise(0, 0)), 0, 0, with_value=False)
    shard.keep()

    scale = torch.nn.functional.softplus(shard.by_site(shard.kept)["z_sr_groups_factors"][1])
    assert scale[0].max() < 0.5
    np.testing.assert_allclose(scale[1:], 2, rtol=1e-5)

import re

import pytest
from snakemake_executor_plugin_slurm.validation import get_forbidden_slurm_options

from spotatlas.core.errors import UserError
from spotatlas.core.units import GIB
from spotatlas.runtime.allocation import allocation
from spotatlas.runtime.requests import Requests, Shortages
from spotatlas.runtime.slurm.ceilings import count_gpus, minutes_in
from spotatlas.runtime.slurm.queue import Ending, true_ending
from tests.config.test_settings import settings

GPU_RESOURCES = {
    "lsf": {"lsf_extra": "-gpu num=2"},
    "sge": {"sge_extra": "-l gpu=2"},
    "htcondor": {"request_gpus": 2},
    "kubernetes": {"gpu": 2, "gpu_manufacturer": "nvidia"},
    "cluster-generic": {"gpu": 2},
}


@pytest.mark.parametrize("executor", GPU_RESOURCES)
def test_another_executor_gets_its_own_gpu_resource_and_none_of_slurms(executor):
    requests = Requests(settings(cluster={"account": "lab", "gpu_model": "a100", "extra": "-x n1"}), executor=executor)
    assert (requests.resources(2), requests.resources(0)) == (GPU_RESOURCES[executor], {})
    assert requests.resource_names(2) >= GPU_RESOURCES[executor].keys()


def test_a_resource_that_the_config_leaves_open_is_left_to_the_profile():
    assert Requests(settings()).resource_names(0) == set()
    assert not Requests(settings()).resource_names(1) & {"slurm_account", "qos", "slurm_extra", "gres"}


def test_where_the_cause_of_a_failure_is_unknown_a_retry_asks_for_more_up_to_the_stated_limits():
    requests = Requests(settings(cluster={"max_minutes": 100, "max_memory_gb": 32}), executor="lsf")
    attempts = [{"gpus": 0, "job": "merge", "attempt": attempt} for attempt in (1, 2, 3)]
    assert [requests.minutes(30, **attempt) for attempt in attempts] == [30, 60, 100]
    assert [requests.megabytes(10 * GIB, **attempt) for attempt in attempts] == pytest.approx(
        [11764, 23528, 32768], abs=1
    )


def test_a_shortage_outlasts_the_run_but_not_the_jobs_success(tmp_path):
    for ending in (Ending.OUT_OF_MEMORY, Ending.FAILED, Ending.PREEMPTED, Ending.OUT_OF_MEMORY):
        Shortages(tmp_path / "kept").note("merge", ending)
    later = Shortages(tmp_path / "kept")
    assert (later.count("merge", Ending.OUT_OF_MEMORY), later.count("merge", Ending.TIMEOUT)) == (2, 0)
    later.note("merge", Ending.COMPLETED)
    assert Shortages(tmp_path / "kept").count("merge", Ending.OUT_OF_MEMORY) == 0


@pytest.mark.parametrize(
    ("logged", "ending"),
    [
        ("slurmstepd: error: Detected 1 oom-kill event(s) in StepId=7.0.", Ending.OUT_OF_MEMORY),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.", Ending.OUT_OF_MEMORY),
        ("srun: error: node7: task 0: Out Of Memory", Ending.OUT_OF_MEMORY),
        ("Traceback (most recent call last):\nMemoryError", Ending.OUT_OF_MEMORY),
        ("numpy._core._exceptions._ArrayMemoryError: Unable to allocate 9 GiB", Ending.OUT_OF_MEMORY),
        ("The GPU ran out of memory. Lower chunking.memory_gb", Ending.FAILED),
        ("torch.OutOfMemoryError: CUDA out of memory", Ending.FAILED),
    ],
)
def test_only_the_nodes_memory_counts_as_a_shortage(tmp_path, logged, ending):
    (tmp_path / "7.log").write_text(logged)
    assert true_ending(Ending.FAILED, tmp_path / "7.log") == ending


def test_slurms_ways_to_write_gpus_and_times():
    gres = "gpu:a100:4(S:0-1),gpu:1g.10gb:7,shard:gpu:8"
    assert [count_gpus(gres, model) for model in (None, "A100", "1g.10gb", "v100")] == [11, 4, 7, 0]
    assert [count_gpus(gres, None) for gres in ("gpu:2", "gpu:3(S:0)", "gpu:2080:1", "(null)")] == [2, 3, 1, 0]
    assert [minutes_in(limit) for limit in ("2-12:30:00", "00:45:00", "UNLIMITED")] == [3630, 45, float("inf")]


@pytest.mark.parametrize(
    ("resources", "variable", "must_use_gpu"),
    [
        ({"gpu": 1}, None, True),
        ({"gres": "gpu:a100:1"}, None, True),
        ({"lsf_extra": "-gpu num=1"}, None, True),
        ({"request_gpus": 1}, None, True),
        ({}, "SLURM_STEP_GPUS", True),
        ({"on_cluster": 0}, "SLURM_JOB_GPUS", True),
        ({"slurm_partition": "gpu", "gres": "scratch:10G"}, None, False),
    ],
)
def test_a_job_knows_that_it_holds_a_gpu(monkeypatch, resources, variable, must_use_gpu):
    if variable:
        monkeypatch.setenv(variable, "0")
    with allocation(1, {"device": "auto", "on_cluster": 1} | resources, "unused") as hardware:
        assert (hardware.device, hardware.was_given_gpu) == ("auto" if must_use_gpu else "cpu", must_use_gpu)


@pytest.mark.parametrize(
    "extra", ["--exclude n7 --nice=5", ["--exclude n7", "--nice=5"], ["--exclude", "n7", "--nice=5"]]
)
def test_further_arguments_of_sbatch_may_be_written_in_any_usual_way(extra):
    assert settings(cluster={"extra": extra}).cluster.sbatch_arguments == ["--exclude", "n7", "--nice=5"]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--gres=gpu:1", "use cluster.gpu_request"),
        ("-pgpu", "use cluster.partition"),
        ("--wait", "your own --wait"),
        ("exclusive", "not an option"),
        ("--x 'a", "closing quotation"),
    ],
)
def test_an_argument_that_cannot_work_is_refused(extra, message):
    with pytest.raises(UserError, match=rf"cluster\.extra.*{message}"):
        settings(cluster={"extra": extra})


def test_what_the_plugin_would_refuse_in_every_job_is_refused_in_the_config():
    options = re.findall(r"(?:^|\|)(-[\w-]+)", "|".join(get_forbidden_slurm_options()))
    assert {"--export", "-J"} < set(options)
    for option in options:
        with pytest.raises(UserError, match=rf"cluster\.extra.*{option} ?.*Remove it here"):
            settings(cluster={"extra": [option, "1"]})

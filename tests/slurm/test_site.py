"""Sites as they are, and what may be asked of them. No rule runs here, so these cost next to nothing."""

import os
import re
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from spotatlas.cli import doctor
from spotatlas.core.errors import UserError
from spotatlas.core.units import GIB
from spotatlas.runtime.requests import Requests, Shortages
from spotatlas.runtime.slurm import ceilings, client
from spotatlas.runtime.slurm.queue import Ending, QueueWatch, queued
from spotatlas.runtime.takeover import RunRecord
from tests.config.test_settings import settings
from tests.slurm.admin import ON_THE_TEST_SLURM, as_an_ordinary_user, full_queue, site_rules, site_setting, slurm, until

pytestmark = ON_THE_TEST_SLURM


@pytest.fixture
def requests_for(tmp_path):
    def make(gpus=1, **cluster):
        ceilings._show.cache_clear()
        ceilings._site.cache_clear()
        requests = Requests(settings(cluster=cluster, mapping={"gpus": gpus}), executor="slurm")
        requests.consult_slurm(Shortages(tmp_path / "shortages.json"))
        return requests

    yield make
    assert not slurm("squeue", "--noheader", "--states=PD")  # no trial job is left


def largest(requests, gpus):
    asked = {"gpus": gpus, "job": "large", "attempt": 1}
    threads = requests.threads(gpus, local_gpus=0, local_cores=None)
    return requests.megabytes(35 * GIB, **asked), requests.minutes(1000, **asked), threads


@pytest.mark.parametrize(
    ("cluster", "gpus", "expected"),
    [
        ({}, 0, (32000, 1000, 6)),
        ({"gpu_partition": "gpu"}, 1, (16000, 600, 2)),
        ({"gpu_partition": "gpu,urgent"}, 1, (16000, 1000, 2)),
        ({"account": "cpulab"}, 0, (32000, 45, 6)),  # the account's default QOS
        ({"gpu_partition": "gpu", "account": "gpulab", "qos": "long"}, 1, (16000, 900, 2)),  # it lifts the partition's
        ({"gpu_partition": "gpu", "max_memory_gb": 10, "max_minutes": 100}, 1, (10240, 100, 2)),
        ({"account": "gpulab", "qos": "share"}, 0, (9216, 1000, 3)),  # limits on all of one's jobs together
        ({"account": "gpulab", "qos": "slice"}, 0, (7168, 1000, 4)),
        ({"account": "smalllab"}, 0, (5120, 1000, 6)),
    ],
)
def test_no_job_asks_for_more_than_it_can_be_given(requests_for, cluster, gpus, expected):
    megabytes, minutes, threads = asked = largest(requests_for(**cluster), gpus)
    assert asked == expected
    where = [f"--{key.removeprefix('gpu_')}={value}" for key, value in cluster.items() if not key.startswith("max")]
    size = f"--mem={megabytes}", f"--time={minutes}", f"--cpus-per-task={threads}"
    assert slurm("srun", "--immediate=20", "--quiet", *where, *size, "echo", "granted") == "granted"


@pytest.mark.parametrize(("rule", "megabytes"), [("MaxMemPerNode=9000", 9000), ("MaxMemPerCPU=1000", 3000)])
def test_a_rule_on_memory_for_the_whole_site_is_kept(requests_for, rule, megabytes):
    with site_setting(rule):
        assert largest(requests_for(account="gpulab", qos="share"), 0) == (megabytes, 1000, 3)


@pytest.mark.parametrize(
    ("own", "cluster", "expected"),
    [
        ("--mem=2000", {}, (30000, 1000, 5)),
        ("--mem=2000 --partition=gpu", {}, (32000, 1000, 6)),
        ("--mem-per-cpu=1000 -p gpu -A gpulab -q share", {"account": "gpulab", "qos": "share"}, (8216, 1000, 2)),
        ("--mem=2000 -p gpu -A smalllab", {"account": "smalllab"}, (3120, 1000, 6)),
        ("--mem=2000 --exclusive", {}, None),
    ],
)
def test_no_job_waits_for_what_snakemakes_own_job_holds(requests_for, monkeypatch, own, cluster, expected):
    command = "srun", "--quiet", *own.split(), "sh", "-c", "echo $SLURM_JOB_ID $SLURMD_NODENAME; cat"
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        for name, value in zip(("SLURM_JOB_ID", "SLURMD_NODENAME"), job.stdout.readline().split(), strict=True):
            monkeypatch.setenv(name, value)
        requests = requests_for(request_gpu=False, **cluster)
    if expected:
        assert largest(requests, 0) == expected
    else:
        with pytest.raises(UserError, match=r"own job holds all the CPUs.*Run Snakemake in a smaller job"):
            requests.check_routes(may_be_refused=False)


def test_a_site_may_keep_its_nodes_and_partitions_private(requests_for, monkeypatch, tmp_path):
    with site_setting("PrivateData=nodes,partitions"), monkeypatch.context() as patched:
        patched.setenv("PATH", as_an_ordinary_user(tmp_path, "scontrol")["PATH"])
        requests = requests_for(gpu_partition="gpu", gpu_account="gpulab", gpu_qos="share")
        requests.check_routes(may_be_refused=False)
        assert largest(requests, 1) == (9216, 1000, 2)
        assert doctor._partitions(requests.settings) == "this site does not show them"


def test_where_slurm_does_not_count_memory_no_chunk_is_too_large(requests_for):
    requests = requests_for(partition="bare", request_gpu=False)
    requests.check_routes(may_be_refused=False)
    chunk = SimpleNamespace(name="1", host_bytes={"cpu": GIB}, device_bytes={"cpu": GIB})
    assert requests.chunk_bytes(SimpleNamespace(memory_source="stated"), chunk) == GIB
    assert largest(requests, 0) == (1, 1000, 8)


def test_a_queue_that_is_full_from_the_start_is_named(requests_for):
    with full_queue("cards"), pytest.raises(UserError, match="as many jobs in the queue as you may"):
        requests_for(account="gpulab", gpu_partition="gpu").check_routes(may_be_refused=False)


def test_a_site_that_chooses_the_partition_is_left_to_and_may_send_long_jobs_elsewhere(requests_for):
    with site_rules("chooses-partition"):
        requests = requests_for()
        requests.check_routes(may_be_refused=False)
        assert requests.resources(1) == {"gpu": 1, "nodes": 1}
        assert largest(requests, 1) == (16000, 1000, 2)


def test_of_several_gpu_partitions_the_one_that_takes_the_job_is_chosen_even_if_hidden(requests_for):
    with pytest.raises(UserError, match=r"several partitions have GPUs \(gpu, urgent\). Set cluster.gpu_partition"):
        requests_for().resources(1)
    try:
        for name in ("gpu", "urgent"):
            slurm("scontrol", "update", f"PartitionName={name}", "State=INACTIVE")
        assert requests_for(gpu_account="gpulab").resources(1)["slurm_partition"] == "scavenge"
    finally:
        for name in ("gpu", "urgent"):
            slurm("scontrol", "update", f"PartitionName={name}", "State=UP")


@pytest.mark.parametrize(
    ("rule", "cluster", "cure"),
    [
        ("only-gres", {}, "does not take --gpus.*set cluster.gpu_request to gres"),
        ("chooses-partition", {}, "Do not name a partition.*null leaves the choice to Slurm"),
        (None, {"gpu_account": "nobodys"}, "Check cluster.gpu_account"),
        (None, {"qos": "cards"}, "without GPUs.*Check cluster.qos"),
        (None, {"reservation": "none"}, "Check cluster.reservation"),
        (None, {"constraint": "a100"}, "Check cluster.constraint"),
        (None, {"extra": ["--no-such-thing"]}, "Check cluster.extra"),
        (None, {"gpu_model": "h100"}, "No node of gpu has 1 h100 GPU.*cluster.gpu_model"),
        (None, {"gpus": 3}, r"No node of gpu has 3 GPUs.*mapping.gpus\.$"),
        (None, {"gpus": 2, "gpu_account": "gpulab", "gpu_qos": "share"}, "allow it 1 GPU.*gpu_qos.*mapping.gpus"),
        (None, {"gpu_partition": "gpuu"}, "Check cluster.gpu_partition"),
    ],
)
def test_what_slurm_refuses_is_found_before_any_job_and_has_a_cure(requests_for, rule, cluster, cure):
    with site_rules(*filter(None, [rule])), pytest.raises(UserError, match=cure):
        requests_for(**{"gpu_partition": "gpu"} | cluster).check_routes(may_be_refused=False)


def test_a_chunk_that_no_node_can_hold_is_not_sent(requests_for):
    chunk = SimpleNamespace(name="1", host_bytes={"cuda": 20 * GIB}, device_bytes={"cuda": 70 * GIB})
    with pytest.raises(UserError, match=r"needs 20.0 GiB.*allows a job only 15.6. Lower chunking.memory_gb"):
        requests_for(gpu_partition="gpu").chunk_bytes(SimpleNamespace(memory_source="stated"), chunk)


def test_nodes_that_are_down_for_a_while_are_no_refusal(requests_for):
    slurm("scontrol", "update", "NodeName=gpu1", "State=DRAIN", "Reason=maintenance")
    try:
        requests = requests_for(gpu_partition="gpu")
        requests.check_routes(may_be_refused=False)
        assert largest(requests, 1) == (16000, 600, 2)
    finally:
        slurm("scontrol", "update", "NodeName=gpu1", "State=RESUME")


def send(name, *options):
    return slurm(
        "sbatch", "--parsable", f"--job-name={name}", "--mem=10", "--output=/dev/null", *options, "--wrap=true"
    )


def test_a_job_that_can_never_start_says_why_and_one_that_squeue_forgets_still_ends():
    said = []
    watch, too_long = QueueWatch("forgetful", said.append), send("forgetful", "--partition=gpu", "--time=601")
    until(lambda: not watch.endings({too_long: "long"}) and said)
    assert re.search(r"\(long\) waits in the queue.*Partition(TimeLimit|Config).*cluster.max_minutes", said[0])

    slurm("scancel", too_long)
    jobs = {too_long: "long", send("forgetful"): "short", "999999": "in no accounts"}
    until(lambda: not queued("forgetful"))

    watch.endings(jobs)
    assert [watch.endings(jobs)[job] for job in jobs] == [Ending.CANCELLED, Ending.COMPLETED, Ending.FORGOTTEN]


def test_a_job_without_a_gpu_says_that_its_qos_wants_one():
    said = []
    watch, job = QueueWatch("small", said.append), send("small", "--account=gpulab", "--qos=onlygpus")
    until(lambda: not watch.endings({job: "merge"}) and said)
    slurm("scancel", job)
    assert "only jobs with a GPU: check cluster.partition" in said[0]


def test_no_job_is_lost_while_slurm_does_not_answer(monkeypatch):
    said, jobs = [], {send("outage"): "short"}
    watch = QueueWatch("outage", said.append)
    controller = int(Path(re.search(r"SlurmctldPidFile += (\S+)", slurm("scontrol", "show", "config"))[1]).read_text())
    os.kill(controller, signal.SIGSTOP)
    try:
        with monkeypatch.context() as patched:
            patched.setattr(client, "PATIENCE_SECONDS", 0.5)
            assert [watch.endings(jobs) for _ in range(3)] == [{}] * 3
    finally:
        os.kill(controller, signal.SIGCONT)
    (message,) = said
    assert message.startswith("Waiting for Slurm to answer")
    assert list(until(lambda: watch.endings(jobs)).values()) == [Ending.COMPLETED]


def test_a_snakemake_on_another_node_is_gone_only_when_its_own_job_is(tmp_path):
    job, run = send("snakemake", "--hold"), RunRecord(tmp_path)
    run.note(host="another-node", slurm_job=job)
    assert run.is_gone() is None
    slurm("scancel", job)
    assert run.is_gone()
    run.note(slurm_job="999999")
    assert run.is_gone()

"""`--profile slurm-gpu` on a real Slurm. Its GPUs are fake, so jobs ask for them and train on the CPU.

Every job starts Snakemake again, so each test sends only the rules that it is about. With SPOTATLAS_SLURM=all, the
first one sends the whole workflow.
"""

import json
import os
import re
import shutil
import signal
from contextlib import suppress
from subprocess import CalledProcessError
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from spotatlas.core.units import GIB
from tests.manual import commands, shell
from tests.project import Project, trained
from tests.slurm.admin import (
    ON_THE_TEST_SLURM,
    as_an_ordinary_user,
    attempts,
    full_queue,
    pre_empt,
    running,
    site_rules,
    slurm,
    until,
)

pytestmark = ON_THE_TEST_SLURM
PROFILE = "--profile", "slurm-gpu"
FIT, CHECKPOINT = "results/work/fits/1.npz", "results/work/checkpoints/[!.]*.pt"
TWO_ACCOUNTS = {"account": "cpulab", "qos": "brief", "gpu_account": "gpulab", "gpu_qos": "cards"}


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("planned"), n_genes=90, n_types=4).add_section("A", 60)
    project.configure(cluster={"request_gpu": True, "gpu_partition": "gpu"}).run("results/signatures.csv")
    profile = project.folder / "slurm-gpu/config.yaml"
    impatient = {"slurm-init-seconds-before-status-checks": 1, "seconds-between-status-checks": 1}
    profile.write_text(yaml.safe_dump(yaml.safe_load(profile.read_text()) | impatient))
    return project


@pytest.fixture
def project(planned, tmp_path):
    yield planned.copy(tmp_path)
    slurm("scancel", "--user=root")


def test_the_manuals_commands_finish_an_atlas_at_a_site_with_rules_of_its_own(project):
    project.configure(mapping={"max_steps": 20}, cluster=TWO_ACCOUNTS | {"gpu_partition": None, "gpu_request": "gres"})
    is_whole = os.environ.get("SPOTATLAS_SLURM") == "all"
    if is_whole:
        project.use_reference().configure(chunking={"max_spots": 30})
        shutil.rmtree(project.results)
    else:
        project.run()
        (project.results / "report.html").unlink()

    with site_rules("only-gres", "chooses-partition"):
        shell(commands("sbatch"), project.folder, SBATCH_WAIT="1")

    ran = attempts(project)
    training = ran["rule"].isin(["fit_globals", "fit_chunk"])
    assert set(ran["State"]) == {"COMPLETED"}  # so none passed the memory that it asked for
    given = ran[["Partition", "Account", "QOS", "gpus"]]
    assert set(given[~training].itertuples(index=False)) == {("cpu", "cpulab", "brief", 0)}
    assert ran["Comment"].is_unique
    assert ((ran["rule"] == "fit_chunk").sum(), "fit_globals" in set(ran["rule"])) == (2 * is_whole, is_whole)
    assert given[training].to_numpy().tolist() == [["gpu", "gpulab", "cards", 1]] * training.sum()
    assert set(ran.loc[training, "ReqCPUS"]) <= {"2"}  # though the job that submitted them had one
    assert (project.results / "report.html").exists()
    assert "Nothing to be done" in shell(commands("on this machine"), project.folder)


def test_the_default_model_is_split_by_memory_and_its_jobs_of_two_gpus_give_the_joint_answer(project):
    project.configure(mapping={"max_steps": 4}).run("atlas")
    joint, (whole,) = project.atlas(), project.json("plan.json")["chunks"]
    too_little = (whole["estimated_bytes"] - 1000) / GIB
    project.configure(chunking={"memory_gb": too_little}, mapping={"gpus": 2}).run("plan")

    project.run(FIT, "results/work/fits/2.npz", *PROFILE)

    assert attempts(project)[["rule", "gpus"]].to_numpy().tolist() == [["fit_globals", 2], *[["fit_chunk", 2]] * 2]
    assert not trained(project.run("atlas"))
    assert set(project.atlas().obs["chunk"]) == {"1", "2"}
    np.testing.assert_allclose(project.atlas().obsm["proportions"], joint.obsm["proportions"], atol=1e-3)


def test_the_doctors_job_is_sent_as_a_fit_is_and_runs_once_on_two_gpus(project):
    project.configure(mapping={"gpus": 2}, cluster=TWO_ACCOUNTS | {"gpu_model": "fake"})

    printed = shell(commands("spotatlas doctor").splitlines()[0], project.folder)

    assert "Training jobs: Slurm takes them (partition gpu, account gpulab, qos cards), with up to 16 GiB" in printed
    assert re.search(r"ok   Fit with the cell2location priors: on cpu .* x 2, .* and the CPU's at", printed)
    assert "ok   Gloo: a sum over 2 ranks comes out right" in printed
    assert re.search(r"For a bug report: spotatlas .*; Slurm \d.*; torch 2.*; Gloo ok; Fit .* ok\n$", printed)
    assert attempts(project)[["rule", "gpus", "Account"]].to_numpy().tolist() == [["probe", 2, "gpulab"]]
    assert project.log("probe").count("[rank 1] Process ") == project.log("probe").count("[rank 0] Process ") > 0


def test_the_doctor_finds_a_wrong_partition(project):
    printed = shell("! spotatlas doctor", project.configure(cluster={"gpu_partition": "cpu"}).folder)
    assert "FAIL Partitions: config/config.yaml: the cluster.gpu_partition 'cpu' has no GPUs" in printed


def test_a_refusal_reaches_the_console_before_any_job(project):
    with site_rules("only-gres"):
        assert "set cluster.gpu_request to gres" in project.run(*PROFILE, fails=True)
    assert attempts(project).empty


def test_a_job_that_holds_a_gpu_uses_it_or_fails_even_if_only_sbatch_knows_of_it(project):
    project.configure(mapping={"device": "auto"}, cluster={"request_gpu": False, "partition": "gpu"})
    with site_rules("only-gres"):
        process = project.start(FIT, *PROFILE, "--retries", "0", environment={"SBATCH_GRES": "gpu:1"})
        console = project.finish(process, fails=True)
    assert "logs/fit_chunk/1.log says:\nThis job should train on a GPU, but PyTorch" in console
    assert attempts(project)["gpus"].tolist() == [1]


def test_sbatch_gets_what_the_config_says_and_a_requeued_or_cancelled_job_is_followed(project):
    slurm("scontrol", "create", "Reservation=course", "Nodes=gpu1,cpu1", "Users=root", "StartTime=now", "Duration=60")
    extra = ["--hold", "--mail-user 'a lab; $(true)'", "--mail-type=TIME_LIMIT"]
    project.configure(cluster=TWO_ACCOUNTS | {"gpu_request": "gres", "reservation": "course", "extra": extra})
    try:
        with site_rules("only-gres"):
            process = project.start(FIT, *PROFILE, "--retries", "0")
            project.wait_for(process, "console.txt", "(fit_chunk 1) waits in the queue (Slurm's reason: JobHeldUser)")
        job = re.search(r"Slurm job (\d+)", project.console())[1]
        described = slurm("scontrol", "show", "job", job)
        slurm("scontrol", "release", job)
        slurm("scontrol", "requeue", running())
        project.wait_for(process, "console.txt", "(Slurm's reason: BeginTime)")
        slurm("scancel", job)
        console = project.finish(process, fails=True)
    finally:
        slurm("scancel", "--user=root")
        until(lambda: not slurm("squeue", "--noheader"))
        slurm("scontrol", "delete", "Reservation=course")
    for asked in ("Account=gpulab", "QOS=cards", "Reservation=course", "gres:gpu:1", "MailUser=a lab; $(true)"):
        assert asked in described.replace("gres/gpu", "gres:gpu")
    assert f"Slurm job {job} (fit_chunk 1) was cancelled." in console


@pytest.fixture(params=["cpu1,gpu1", "cpu1"])
def nodes(request):
    """Of the partition `shaky`."""
    slurm("scontrol", "create", "PartitionName=shaky", f"Nodes={request.param}")
    yield request.param.split(",")
    slurm("scancel", "--user=root")
    until(lambda: not slurm("squeue", "--noheader"))
    slurm("scontrol", "delete", "PartitionName=shaky")


def test_a_retry_avoids_the_node_that_was_lost_if_it_can(project, nodes):
    project.configure(cluster={"request_gpu": False, "partition": "shaky", "extra": ["--exclude=bare1"]})
    profile = project.folder / "slurm-gpu/config.yaml"
    profile.write_text(profile.read_text().replace("slurm-requeue", "slurm-no-requeue"))
    process = project.start(FIT, *PROFILE, "--set-threads", "fit_chunk=2", detail=())  # which either node has
    first = running()
    hold_still(first)
    node = slurm("squeue", "--noheader", f"--jobs={first}", "--format=%N")
    slurm("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")
    with suppress(CalledProcessError):  # the node may have come back by itself
        slurm("scontrol", "update", f"NodeName={node}", "State=RESUME")

    described = slurm("scontrol", "show", "job", running(but=[first]))
    console = project.finish(process)

    excluded = set(re.search(r"ExcNodeList=(\S+)", described)[1].split(","))
    assert excluded == ({"bare1", node} if len(nodes) > 1 else {"bare1"})
    assert f"Slurm job {first} (fit_chunk 1) lost its node. Later jobs avoid {node}" in console
    assert len(console.splitlines()) < 25, console


def understate_memory(project):
    """Without making the plan look new."""
    path, plan = project.results / "plan.json", project.json("plan.json")
    plan["chunks"][0]["host_bytes"]["cpu"] = 150 * 2**20
    before = path.stat()
    path.write_text(json.dumps(plan))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def hold_still(job):
    """As a slow fit would be, so that it cannot finish first."""
    slurm("scancel", "--full", "--signal=STOP", job)


@pytest.fixture(scope="module")
def ordeal(planned, tmp_path_factory):
    """One fit in a hidden partition runs out of memory, then out of time, is pre-empted, and loses its Snakemake."""
    project = planned.copy(tmp_path_factory.mktemp("ordeal"))
    project.add_section("B", 10_000)  # so that the fit lasts beyond its first checkpoint
    project.configure(mapping={"priors": "cell2location"}).run("results/signatures.csv")
    understate_memory(project.configure(cluster=TWO_ACCOUNTS | {"gpu_partition": "scavenge"}))
    commands_folder = tmp_path_factory.mktemp("bin")
    user = as_an_ordinary_user(commands_folder, "squeue", "sinfo")
    process = project.start(FIT, *PROFILE, environment=user)
    try:
        jobs = [running()]
        assert not slurm(commands_folder / "squeue", "--noheader")

        jobs.append(running(but=jobs))
        hold_still(jobs[-1])
        slurm("scontrol", "update", f"JobId={jobs[-1]}", "EndTime=now+1")

        jobs.append(running(but=jobs))
        project.wait_for(process, CHECKPOINT)
        hold_still(jobs[-1])
        with full_queue("cards"):
            pre_empt()
            project.wait_for(process, "console.txt", "Waiting until Slurm takes")

        project.wait_for(process, "logs/fit_chunk/1.log", "Resuming from step")
        jobs.append(running(but=jobs))
        hold_still(jobs[-1])
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        first_console = project.console()

        process = project.start(FIT, *PROFILE, environment=user)
        project.wait_for(process, "console.txt", "So that nothing runs twice")
        slurm("scancel", "--full", "--signal=CONT", jobs[-1])
        second_console = project.finish(process)
    finally:
        process.kill()
        process.wait()
        slurm("scancel", "--user=root")
    return SimpleNamespace(
        project=project, jobs=jobs, ran=attempts(project), first=first_console, second=second_console
    )


def test_memory_and_time_each_double_only_after_running_out(ordeal):
    assert f"Slurm job {ordeal.jobs[0]} (fit_chunk 1) ran out of memory." in ordeal.first
    assert f"Slurm job {ordeal.jobs[1]} (fit_chunk 1) ran out of time." in ordeal.first
    asked = re.findall(r"resources: .*runtime=(\d+).* mem_mb=(\d+)", ordeal.first)
    growth = [(round(int(minutes) / int(asked[0][0])), round(int(mb) / int(asked[0][1]))) for minutes, mb in asked]
    assert growth == [(1, 1), (1, 2), (2, 2)]
    assert ordeal.ran["megabytes"].tolist() == [int(mb) for _, mb in [*asked, asked[-1]]]


def test_a_job_in_a_hidden_partition_is_seen(ordeal):
    assert set(ordeal.ran["Partition"]) == {"scavenge"}
    assert f"Slurm job {ordeal.jobs[0]} (fit_chunk 1) is running." in ordeal.first


def test_a_pre_empted_fit_is_sent_again_even_on_its_last_attempt_and_resumes(ordeal):
    assert f"Slurm job {ordeal.jobs[2]} (fit_chunk 1) had to make way" in ordeal.first
    assert ordeal.ran["State"].tolist()[1:] == ["TIMEOUT", "PREEMPTED", "COMPLETED"]
    assert "Resuming from step" in ordeal.project.log("fit_chunk/1")
    assert ordeal.project.fit(1).record.converged


def test_a_full_queue_is_waited_for_and_costs_no_attempt(ordeal):
    assert ordeal.first.count("Waiting until Slurm takes fit_chunk 1 (Slurm's reason: QOSMaxSubmitJobPerUser") == 1
    assert len(ordeal.ran) == 4


def test_after_snakemake_is_killed_the_same_command_waits_for_its_job_and_keeps_the_fit(ordeal):
    assert f"waits for its Slurm jobs {ordeal.jobs[-1]} " in ordeal.second
    assert "Nothing to be done" in ordeal.second
    assert ordeal.ran["JobID"].tolist() == ordeal.jobs

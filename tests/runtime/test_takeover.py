import os
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE
from types import SimpleNamespace

import pytest

from spotatlas.runtime import takeover
from spotatlas.runtime.takeover import recorded_run, take_over

OWNER = """
import sys
from pathlib import Path
from spotatlas.runtime.takeover import recorded_run
with recorded_run(Path("runs"), "local"):
    print(flush=True)
    sys.stdin.read()
"""
JOB = "import sys; print(flush=True); sys.stdin.read()"


@pytest.fixture(autouse=True)
def lock(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPOTATLAS_RUN", "")
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    Path("locks").mkdir()
    Path("locks/0.input.lock").touch()
    return Path("locks/0.input.lock")


def start_again():
    said = []
    with recorded_run(Path("runs"), "local") as run:
        take_over(run, Path("locks"), said.append)
    return " ".join(said)


def killed_run(**facts):
    with recorded_run(Path("runs"), "local") as run:
        run.note(**facts)
        run.has_unseen_jobs = True
    return run


def test_the_lock_is_kept_while_its_owner_lives_and_removed_once_it_is_killed(lock):
    with subprocess.Popen([sys.executable, "-c", OWNER], stdin=PIPE, stdout=PIPE) as owner:
        owner.stdout.readline()
        assert f"Another Snakemake is at work in this folder: process {owner.pid}" in start_again()
        assert lock.exists()
        owner.kill()
    assert "was cut short" in start_again()
    assert not lock.exists()
    assert start_again() == ""


def test_a_lock_of_unknown_origin_is_kept(lock):
    assert start_again() == ""
    assert lock.exists()


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({"host": "login2"}, "on login2, and it cannot be told from here"),
        ({"has_sign_of_life": False}, "cannot be told from here"),
        ({"executor": "lsf"}, "lsf jobs may still run"),
    ],
)
def test_a_lock_that_may_be_in_use_is_left_to_the_user(lock, facts, message):
    run = killed_run(**facts)
    assert message in start_again()
    assert lock.exists()

    lock.unlink()  # as --unlock does
    start_again()
    assert not run.folder.exists()


def test_a_snakemake_that_slurm_requeues_on_another_node_takes_over_from_itself(lock, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.delenv("SLURM_RESTART_COUNT", raising=False)
    killed_run(host="another-node")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert "was cut short" in start_again()
    assert not lock.exists()


def test_a_job_of_a_killed_local_run_is_waited_for(lock, monkeypatch):
    marked = os.environ | {"SPOTATLAS_RUN": killed_run().folder.name}
    waits = []

    def end_the_job_at_the_second_look(seconds):
        waits.append(lock.exists())
        if len(waits) == 2:
            job.communicate()

    with subprocess.Popen([sys.executable, "-c", JOB], stdin=PIPE, stdout=PIPE, env=marked) as job:
        job.stdout.readline()  # until it has started, its environment cannot be read
        monkeypatch.setattr(takeover, "time", SimpleNamespace(sleep=end_the_job_at_the_second_look))
        assert f"waits for its processes {job.pid} " in start_again()
        assert job.poll() == 0
    assert waits == [True, True]
    assert not lock.exists()

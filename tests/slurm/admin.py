"""What the test cluster's administrator can see and do."""

import io
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest

ON_THE_TEST_SLURM = [
    pytest.mark.slurm,
    pytest.mark.xdist_group("slurm"),
    pytest.mark.skipif(
        not (os.environ.get("SPOTATLAS_TEST_SLURM") or os.environ.get("CI")),
        reason="no test Slurm: tests/slurm/cluster.sh starts one, as root",
    ),
]


def slurm(*command):
    assert os.environ.get("SPOTATLAS_TEST_SLURM"), "these commands must never reach a real cluster"
    return subprocess.check_output(command, text=True).strip()


@contextmanager
def site_rules(*names):
    """Of job_submit.lua."""
    slurm("sinfo")
    files = [Path("/etc/slurm", name) for name in names]
    try:
        for file in files:
            file.touch()
        yield
    finally:
        for file in files:
            file.unlink()


@contextmanager
def site_setting(line):
    """Of slurm.conf."""
    slurm("sinfo")
    file = Path(os.environ["SLURM_CONF"])
    before = file.read_text()
    try:
        file.write_text(f"{before}{line}\n")
        slurm("scontrol", "reconfigure")
        yield
    finally:
        file.write_text(before)
        slurm("scontrol", "reconfigure")


@contextmanager
def full_queue(qos):
    slurm("sacctmgr", "--immediate", "modify", "qos", qos, "set", "MaxSubmitJobsPerUser=0")
    try:
        yield
    finally:
        slurm("sacctmgr", "--immediate", "modify", "qos", qos, "set", "MaxSubmitJobsPerUser=-1")


def as_an_ordinary_user(folder, *programs):
    """A PATH on which these see what a user does. Nothing is hidden from root."""
    for program in programs:
        (folder / program).write_text(f'#!/bin/sh\nexec setpriv --reuid=65534 {shutil.which(program)} "$@"\n')
        (folder / program).chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def until(look, seconds=200):
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return found


def running(*, but=()):
    """The id of the next job that runs."""
    return until(lambda: set(slurm("squeue", "--noheader", "--states=R", "--format=%i").split()) - set(but)).pop()


def pre_empt():
    slurm("srun", "--partition=urgent", "--gpus=2", "--mem=100", "--chdir=/", "--quiet", "true")


def attempts(project):
    """Every attempt of the project's rules, from the accounts."""
    time.sleep(1)  # they lag behind the queue
    fields = "--format=JobID,Comment,Partition,Account,QOS,State,AllocTRES,ReqCPUS,ReqMem,TimelimitRaw,WorkDir"
    listed = slurm("sacct", "--allocations", "--duplicates", "--parsable2", "--units=M", fields)
    table = pd.read_csv(io.StringIO(listed), sep="|", dtype=str).fillna("")
    table = table[(table["WorkDir"] == str(project.folder)) & table["Comment"].str.startswith("rule_")]
    return table.assign(
        rule=table["Comment"].str.extract(r"rule_(.*?)(?:_wildcards.*)?$")[0],
        gpus=table["AllocTRES"].str.extract(r"gres/gpu=(\d+)")[0].astype(float).fillna(0).astype(int),
        megabytes=table["ReqMem"].str.rstrip("M").astype(float),
    )

"""The Slurm job that Snakemake itself runs in. Its other jobs can never have what that one holds."""

import os
from typing import NamedTuple

from spotatlas.runtime.slurm.client import SlurmRefusal, rows


class OwnJob(NamedTuple):
    """All empty on a login node."""

    node: str | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    resources: str = ""  # as in cpu=1,mem=2G,gres/gpu=1


def own_job() -> OwnJob:
    """Ask before the Slurm plugin starts, as it drops these variables."""
    if not (job := os.environ.get("SLURM_JOB_ID")):
        return OwnJob()
    try:
        listed = rows("squeue", f"--jobs={job}", "--states=R", "--Format=Partition:|,Account:|,QOS:|,tres-alloc:")
    except SlurmRefusal:  # a terminal can outlive the job that it began in
        return OwnJob()
    return next((OwnJob(os.environ.get("SLURMD_NODENAME"), *row) for row in listed), OwnJob())

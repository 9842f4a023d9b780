"""What a running job was given."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from spotatlas.engine.interface import Hardware
from spotatlas.runtime.gpus import lease_gpus


@contextmanager
def allocation(threads: int, resources: Mapping[str, Any], locks: str) -> Iterator[Hardware]:
    """`resources` are the job's own: most SLURM_* variables do not reach a script."""
    device, gpus, under_slurm = resources["device"], resources.get("gpu") or 0, resources.get("under_slurm")
    was_given_gpu = bool(gpus and (under_slurm or resources.get("own_gpu")))
    if under_slurm and not gpus and device == "auto":
        device = "cpu"  # any GPU on this node is another job's
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else threads
    with lease_gpus(gpus, Path(locks)) if gpus and not under_slurm else nullcontext():
        yield Hardware(device, min(threads, cores), resources.get("ranks", 1), was_given_gpu)

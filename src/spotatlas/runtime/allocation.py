"""What a running job was given."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from spotatlas.engine.interface import Hardware
from spotatlas.runtime.gpus import lease_gpus

_GPU_COUNTS = "gpu", "request_gpus"
_FREE_TEXT = "gres", "lsf_extra", "sge_extra", "sge_resources"
_SLURMS_GRANT = "SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "SLURM_GPUS_ON_NODE"


@contextmanager
def allocation(threads: int, resources: Mapping[str, Any], locks: str) -> Iterator[Hardware]:
    """`resources` are the job's own: most SLURM_* variables do not reach a script."""
    device, on_cluster, was_given_gpu = resources["device"], resources.get("on_cluster"), _holds_gpu(resources)
    if on_cluster and not was_given_gpu and device == "auto":
        device = "cpu"  # any GPU on this node is another job's
    to_lease = 0 if on_cluster else resources.get("gpu") or 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else threads
    with lease_gpus(to_lease, Path(locks)) if to_lease else nullcontext():
        yield Hardware(device, min(threads, cores), resources.get("ranks", 1), was_given_gpu)


def _holds_gpu(resources: Mapping[str, Any]) -> bool:
    """However it was asked for: by a rule, by a profile, or by the allocation that Snakemake itself runs in."""
    if any(os.environ.get(name) for name in _SLURMS_GRANT):
        return True
    counted = any(resources.get(name) for name in _GPU_COUNTS)
    named = any("gpu" in str(resources.get(name)).lower() for name in _FREE_TEXT)
    return (counted or named) and bool(resources.get("on_cluster") or resources.get("own_gpu"))

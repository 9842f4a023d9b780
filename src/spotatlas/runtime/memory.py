"""The memory that one training job may use."""

import math
import os
from pathlib import Path

import psutil

from spotatlas.core.files import read_json, write_json
from spotatlas.core.units import GIB, MIB
from spotatlas.plan.budget import Budget
from spotatlas.plan.schema import ASSUMED_GIB, Device
from spotatlas.runtime.gpus import has_gpu, smallest_gpu_gib


def find_budget(stated: float | None, *, asked: str, on_cluster: bool, kept: Path) -> Budget:
    """`asked` is the device for training. A detected size is kept, so that a restart elsewhere makes the same plan."""
    if on_cluster:
        return Budget("cpu" if asked == "cpu" else "cuda", stated or ASSUMED_GIB, "stated" if stated else "assumed")
    device: Device = "cuda" if asked == "cuda" or (asked == "auto" and has_gpu()) else "cpu"
    if stated:
        return Budget(device, stated, "stated")
    sizes = read_json(kept) if kept.exists() else {}
    if device not in sizes:
        found = smallest_gpu_gib() if device == "cuda" else _host_gib()
        if not found:
            return Budget(device, ASSUMED_GIB, "assumed")
        sizes[device] = round(found, 1)
        write_json(kept, sizes)
    return Budget(device, sizes[device], "detected")


def _host_gib() -> float:
    allocation = int(os.environ.get("SLURM_MEM_PER_NODE", 0)) * MIB or math.inf  # an interactive Slurm job's
    return 0.9 * min(psutil.virtual_memory().available, allocation) / GIB

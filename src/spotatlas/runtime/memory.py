"""The memory that one training job may use."""

import math
import os
from dataclasses import replace
from pathlib import Path

import psutil

from spotatlas.core.files import read_json, write_json
from spotatlas.core.units import GIB, MIB
from spotatlas.plan.budget import Budget
from spotatlas.plan.schema import ASSUMED_GIB, Device
from spotatlas.runtime.gpus import has_gpu, usable_gpus


def find_budget(stated: float | None, *, asked: str, on_cluster: bool, kept: Path, n_gpus: int = 1) -> Budget:
    """`asked` is the device for training. A detected size is kept, so that a restart elsewhere makes the same plan."""
    if on_cluster:
        return Budget("cpu" if asked == "cpu" else "cuda", stated or ASSUMED_GIB, "stated" if stated else "assumed")
    if asked == "cpu" or not has_gpu():
        return _sized("cuda", stated, None, kept) if asked == "cuda" else _sized("cpu", stated, _host_gib(), kept)
    obstacle, gib = usable_gpus(n_gpus)
    if not obstacle or asked == "cuda":
        return _sized("cuda", stated, gib, kept)
    warning = (
        f"This machine has a GPU, but {obstacle}. So the fits run on the CPU. See docs/cluster.md for a PyTorch build "
        "that suits the card and its driver, or set mapping.device to cpu in config/config.yaml."
    )
    return replace(_sized("cpu", stated, _host_gib(), kept), warnings=(warning,))


def _sized(device: Device, stated: float | None, found: float | None, kept: Path) -> Budget:
    if stated:
        return Budget(device, stated, "stated")
    sizes = read_json(kept) if kept.exists() else {}
    if device not in sizes:
        if not found:
            return Budget(device, ASSUMED_GIB, "assumed")
        sizes[device] = round(found, 1)
        write_json(kept, sizes)
    return Budget(device, sizes[device], "detected")


def _host_gib() -> float:
    allocation = int(os.environ.get("SLURM_MEM_PER_NODE", 0)) * MIB or math.inf  # an interactive Slurm job's
    return 0.9 * min(psutil.virtual_memory().available, allocation) / GIB

"""The job that `spotatlas doctor --gpu` sends: all that a fit needs of its node, tried in a minute."""

import os
import platform
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from shutil import which
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from spotatlas.core.errors import UserError
from spotatlas.core.files import write_json
from spotatlas.core.messages import counted
from spotatlas.core.stage import stage
from spotatlas.core.units import GIB
from spotatlas.engine.devices import claim_device, describe_device, driver_obstacle, driver_version
from spotatlas.engine.interface import Hardware
from spotatlas.engine.kernels.choice import TOLERANCE, largest_error
from spotatlas.engine.kernels.counts import Counts
from spotatlas.engine.kernels.layout import GeneLayout, GeneTally
from spotatlas.engine.kernels.likelihood import KernelMaker, Likelihood
from spotatlas.engine.kernels.sweep import Factors, Kernel, Wanted
from spotatlas.engine.kernels.tiled import TiledKernel
from spotatlas.engine.ranks import LOOPBACK_ONLY, Ranks, run_ranks

Finding = tuple[str, bool, str]  # what was tried, whether it passed, and what was found
CPU = torch.device("cpu")
_PATIENCE = timedelta(minutes=3)


@stage
def probe(*, findings: Path, hardware: Hardware) -> None:
    found = [check_driver(), check_compiler()] if hardware.device != "cpu" else []
    try:
        found += run_ranks(partial(_on_each_rank, hardware), hardware.ranks, _PATIENCE)
    except UserError as error:
        found.append(("Device", False, str(error)))
    node = {"Python": platform.python_version(), "torch": torch.__version__, "driver": driver_version() or "none"}
    write_json(findings, {"node": node, "findings": found})


def check_driver() -> Finding:
    obstacle = driver_obstacle() if driver_version() else "this node has no NVIDIA driver"
    return "Driver", not obstacle, obstacle or f"{driver_version()}, for CUDA {torch.version.cuda}"


def check_compiler() -> Finding:
    """Triton builds a Python extension the first time that it runs."""
    compiler = os.environ.get("CC") or which("gcc") or which("clang")
    slower = "Until then, fits use the slower PyTorch kernel."
    if not compiler or not which(compiler):
        return "Compiler", False, f"Triton needs gcc or clang on the node. Load its module, or set CC. {slower}"
    command = [compiler, "-fsyntax-only", f"-I{sysconfig.get_path('include', 'posix_prefix')}", "-xc", "-"]
    done = subprocess.run(command, input="#include <Python.h>\n", capture_output=True, text=True)
    if done.returncode:
        cure = f"Have python{sys.version_info.major}.{sys.version_info.minor}-dev installed, or use a Python from conda"
        said = done.stderr.strip().partition("\n")[0]
        return "Compiler", False, f"Triton needs Python.h, and {compiler} says: {said}. {cure}. {slower}"
    return "Compiler", True, f"{compiler} finds Python.h"


def _on_each_rank(hardware: Hardware, ranks: Ranks) -> list[Finding]:
    device = claim_device(hardware, ranks.rank)
    described = describe_device(device)
    if device.type == "cuda":
        described += f" with {torch.cuda.get_device_properties(device).total_memory / GIB:.1f} GiB"
    together = _check_ranks(ranks, device)
    kernels = worst_of_ranks(list(compare_kernels(device, _kernels_for(device))), ranks)
    return [("Device", True, described), *kernels, together]


def worst_of_ranks(findings: list[Finding], ranks: Ranks) -> list[Finding]:
    """One bad card spoils a fit, whichever rank has it."""
    if ranks.size == 1:
        return findings
    of_each: list[Any] = [None] * ranks.size
    torch.distributed.all_gather_object(of_each, findings)
    for rank, found in enumerate(of_each):
        for place, (name, passed, text) in enumerate(found):
            if not passed:
                findings[place] = name, False, f"on rank {rank}, {text}"
    return findings


def _triton_kernel(counts: Counts, signatures: Tensor) -> Kernel:
    from spotatlas.engine.kernels.gpu import TritonKernel

    return TritonKernel(counts, signatures)


def _kernels_for(device: torch.device) -> dict[str, KernelMaker]:
    if device.type == "cuda":
        return {"Triton": _triton_kernel, "PyTorch": TiledKernel}
    from spotatlas.engine.kernels.cpu import CpuKernel

    return {"numba": CpuKernel}


def compare_kernels(device: torch.device, kernels: dict[str, KernelMaker]) -> Iterator[Finding]:
    rng, n_spots, n_genes, n_types = np.random.default_rng(0), 333, 500, 30
    block = sparse.csr_matrix(rng.poisson(np.geomspace(2, 0.02, n_genes), (n_spots, n_genes)))
    layout = GeneLayout.sparse(GeneTally.of([block], n_genes))  # which has both a table and a list
    signatures = rng.random((n_genes, n_types), np.float32)
    shapes = (2 * n_spots, n_types), (2 * n_spots,), (n_genes,), (2, n_genes), (2, n_genes)
    factors = [(rng.random(shape, np.float32) + 0.1) / 5 for shape in shapes]

    def sweep(make: KernelMaker, place: torch.device) -> list[Tensor]:
        counts = Counts([[block], [block]], sizes=[n_spots, n_spots], layout=layout, device=place)
        moved = Factors(*(torch.tensor(factor, device=place) for factor in factors))
        return [part.cpu() for part in Likelihood(counts, signatures, make)(moved, Wanted())]

    expected = sweep(TiledKernel, CPU)
    for name, make in kernels.items():
        sequel = ". Fits use the slower PyTorch kernel in its place" if name == "Triton" else ""
        try:
            error = largest_error(zip(sweep(make, device), expected, strict=True))
        except Exception as failure:  # a missing compiler, an old card and an old driver all fail differently
            yield f"{name} kernel", False, f"does not run: {failure!r}{sequel}"
        else:
            if error < TOLERANCE:
                yield f"{name} kernel", True, f"runs, and equals the CPU's reference path within {error:.0e}"
            else:
                yield f"{name} kernel", False, f"runs, and is off the CPU's answer by {error:.0e}{sequel}"


def _check_ranks(ranks: Ranks, device: torch.device) -> Finding:
    """One rank meets itself, which still loads and starts the library."""
    library = "NCCL" if device.type == "cuda" else "Gloo"
    os.environ.update(LOOPBACK_ONLY)
    with tempfile.TemporaryDirectory(prefix="spotatlas-") as folder:
        try:
            replace(ranks, meeting_file=ranks.meeting_file or f"{folder}/meet").meet(device)
            total = torch.ones(2**20, device=device)
            torch.distributed.all_reduce(total)
            order = ranks.gather_spots(torch.tensor([ranks.rank], device=device))
            is_right = bool((total == ranks.size).all()) and (order is None or order.tolist() == [*range(ranks.size)])
        except RuntimeError as failure:
            if ranks.size > 1:
                raise UserError(f"{library} does not connect the ranks, so set mapping.gpus to 1: {failure}") from None
            return library, False, f"does not start, which matters only with mapping.gpus above 1: {failure}"
        if ranks.size == 1:
            torch.distributed.destroy_process_group()
    return library, is_right, f"a sum over {counted(ranks.size, 'rank')} comes out {'right' if is_right else 'wrong'}"

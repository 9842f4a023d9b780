"""The job that `spotatlas doctor --gpu` sends: all that a fit needs of its node, tried in a few minutes."""

import os
import platform
import subprocess
import sys
import sysconfig
import tempfile
from datetime import timedelta
from functools import partial
from pathlib import Path
from shutil import which

import numpy as np
import torch
from scipy import sparse

from spotatlas.core.errors import UserError
from spotatlas.core.files import write_json
from spotatlas.core.messages import counted
from spotatlas.core.stage import stage
from spotatlas.core.units import GIB
from spotatlas.engine import fused
from spotatlas.engine.devices import claim_device, describe_device, driver_obstacle, driver_version
from spotatlas.engine.direct.fit import fit_proportions, working_on
from spotatlas.engine.interface import Hardware, InMemory, Problem
from spotatlas.engine.kernels.likelihood import KernelMaker, triton_kernel
from spotatlas.engine.ranks import RankDiedError, Ranks, run_apart
from spotatlas.engine.trial import try_kernel
from spotatlas.model.tuned.learning import Sample

Finding = tuple[str, bool, str]  # what was tried, whether it passed, and what was found
_PATIENCE = timedelta(minutes=3)
_LEAST_R_WITH_TRUTH, _LEAST_R_WITH_CPU = 0.95, 0.99


@stage
def probe(*, findings: Path, hardware: Hardware) -> None:
    found = [check_driver(), check_compiler()] if hardware.device != "cpu" else []
    try:
        device, together = run_apart(partial(_on_each_rank, hardware), hardware.ranks, _PATIENCE)
    except (UserError, RankDiedError) as error:
        found.append(("Device", False, str(error)))
    else:
        found += [("Device", True, device), together]
        found += [check_kernel(triton_kernel, hardware)] if device.startswith("cuda") else []
        # In this order, Triton's trial is over before this process opens the card.
        found += [check_fit(priors, hardware) for priors in ("cell2location", "tuned")]
    node = {"Python": platform.python_version(), "torch": torch.__version__, "driver": driver_version() or "none"}
    write_json(findings, {"node": node, "findings": found})


def check_driver() -> Finding:
    obstacle = driver_obstacle() if driver_version() else "this node has no NVIDIA driver"
    return "Driver", not obstacle, obstacle or f"{driver_version()}, for CUDA {torch.version.cuda}"


def check_compiler() -> Finding:
    """Triton builds a Python extension the first time that it runs."""
    compiler = os.environ.get("CC") or which("gcc") or which("clang")
    slower = "It matters only with mapping.priors: cell2location, whose fits are slower until then."
    if not compiler or not which(compiler):
        return "Compiler", False, f"Triton needs gcc or clang on the node. Load its module, or set CC. {slower}"
    command = [compiler, "-fsyntax-only", f"-I{sysconfig.get_path('include', 'posix_prefix')}", "-xc", "-"]
    done = subprocess.run(command, input="#include <Python.h>\n", capture_output=True, text=True)
    if done.returncode:
        cure = f"Have python{sys.version_info.major}.{sys.version_info.minor}-dev installed, or use a Python from conda"
        said = done.stderr.strip().partition("\n")[0]
        return "Compiler", False, f"Triton needs Python.h, and {compiler} says: {said}. {cure}. {slower}"
    return "Compiler", True, f"{compiler} finds Python.h"


def _on_each_rank(hardware: Hardware, ranks: Ranks) -> tuple[str, Finding]:
    device = claim_device(hardware, ranks.rank)
    described = describe_device(device)
    if device.type == "cuda":
        described += f" with {torch.cuda.get_device_properties(device).total_memory / GIB:.1f} GiB"
    return described, _check_ranks(ranks, device)


def _check_ranks(ranks: Ranks, device: torch.device) -> Finding:
    """One rank meets itself, which still loads and starts the library."""
    library = "NCCL" if device.type == "cuda" else "Gloo"
    try:
        ranks.meet(device)
        total = torch.ones(2**20, device=device)
        torch.distributed.all_reduce(total)
        order = ranks.gather_spots(torch.tensor([ranks.rank], device=device))
        is_right = bool((total == ranks.size).all()) and (order is None or order.tolist() == [*range(ranks.size)])
    except RuntimeError as failure:
        if ranks.size > 1:
            raise UserError(f"{library} does not connect the ranks, so set mapping.gpus to 1: {failure}") from None
        return library, False, f"does not start, which matters only with mapping.gpus above 1: {failure}"
    return library, is_right, f"a sum over {counted(ranks.size, 'rank')} comes out {'right' if is_right else 'wrong'}"


def check_kernel(kernel: KernelMaker, hardware: Hardware) -> Finding:
    try:
        try_kernel(kernel, _simulate()[0], hardware)
    except UserError as failure:
        return "Triton kernel", False, f"{failure}. Fits with cell2location's priors use a slower kernel in its place"
    return "Triton kernel", True, "runs, and equals the PyTorch kernel"


def check_fit(priors: str, hardware: Hardware) -> Finding:
    """A small whole fit, made as a chunk's is."""
    name, (problem, truth) = f"Fit with the {priors} priors", _simulate()
    cpu = Hardware("cpu", hardware.threads)
    try:
        abundance, device = _fit(problem, priors, hardware)
    except Exception as failure:  # a missing library, an old card and an old driver all fail differently
        return name, False, f"does not finish: {failure!r}"
    r = _correlation(abundance, truth)
    passed, found = r >= _LEAST_R_WITH_TRUTH, f"on {device}, its proportions match the truth at r = {r:.3f}"
    if hardware != cpu:
        r = _correlation(abundance, _fit(problem, priors, cpu)[0])
        passed, found = passed and r >= _LEAST_R_WITH_CPU, f"{found}, and the CPU's at {r:.3f}"
    return name, passed, found


def _fit(problem: Problem, priors: str, hardware: Hardware) -> tuple[np.ndarray, str]:
    """Spots x types, and the device that was really used."""
    if priors == "cell2location":
        with tempfile.TemporaryDirectory(prefix="spotatlas-") as folder:
            fit = fused.fit(problem, hardware, Path(folder, "checkpoint.pt"))
        return fit.sites["w_sf"].mean(), fit.record.device
    counts = sparse.vstack([block for section in problem.sections for block in section.blocks()], "csr")
    is_usable = np.ones(counts.shape[1], bool)
    genes = is_usable, np.zeros_like(is_usable)
    sample = Sample(counts, problem.signatures.T, None, np.empty(0, int), *genes, problem.cells_per_spot, seed=0)
    with working_on(hardware) as devices:
        return fit_proportions(sample, devices), devices.name


def _correlation(abundance: np.ndarray, other: np.ndarray) -> float:
    shares = [(each / each.sum(axis=1, keepdims=True)).ravel() for each in (abundance, other)]
    return float(np.corrcoef(shares)[0, 1])


def _simulate() -> tuple[Problem, np.ndarray]:
    """And its true abundance. A few counts are too large for the table, so that every kernel has work."""
    rng, n_spots, n_genes, n_types, cells = np.random.default_rng(0), 200, 500, 20, 8
    signatures = rng.gamma(0.3, 4, (n_genes, n_types)).astype(np.float32)
    signatures[0] *= 30
    abundance = cells * rng.dirichlet(np.full(n_types, 0.2), n_spots)
    counts = sparse.csr_matrix(rng.poisson(abundance @ signatures.T), dtype=np.int32)
    sections = [InMemory(counts[:77]), InMemory(counts[77:])]
    return Problem(sections, signatures, cells, 1, np.full(2, 20, np.float32)), abundance

"""Try a GPU kernel before a fit relies on it.

The trial has a process of its own, since an illegal access spoils a process's CUDA context for good. It ends before
the fit opens the card, which a site may allow only one process to do.
"""

import logging
import time
from functools import partial
from itertools import product

import torch
from torch import Tensor

from spotatlas.core.errors import UserError
from spotatlas.engine.devices import claim_device
from spotatlas.engine.interface import Hardware, Problem
from spotatlas.engine.kernels.likelihood import KernelMaker, Likelihood, portable_kernel, triton_kernel
from spotatlas.engine.kernels.sweep import Kernel, Sweep, Wanted
from spotatlas.engine.kernels.tiled import TiledKernel
from spotatlas.engine.loading import load_counts
from spotatlas.engine.ranks import RankDiedError, Ranks, run_apart

log = logging.getLogger(__name__)
_TOLERANCE = 1e-3
_TRIAL_ENTRIES = 2**28


def choose_kernel(problem: Problem, hardware: Hardware, candidate: KernelMaker = triton_kernel) -> KernelMaker:
    if hardware.device == "cpu" or not torch.cuda.is_available():
        return portable_kernel
    try:
        speed_up = try_kernel(candidate, problem, hardware)
    except UserError as failure:
        log.warning("Triton fails its trial, so the slower PyTorch kernel takes over: %s", failure)
        return portable_kernel
    log.info("In its trial, Triton is %.1f times as fast as the PyTorch kernel.", speed_up)
    return candidate if speed_up > 1 else portable_kernel


def try_kernel(candidate: KernelMaker, problem: Problem, hardware: Hardware) -> float:
    """How many times as fast as the PyTorch kernel it is. Raise unless it agrees with that on every rank's counts."""
    try:
        return run_apart(partial(_on_each_rank, candidate, problem, hardware), hardware.ranks)
    except RankDiedError as death:  # a missing C compiler, an old card and an illegal access all end here
        raise UserError(f"it does not run ({death})") from None


def _on_each_rank(candidate: KernelMaker, problem: Problem, hardware: Hardware, ranks: Ranks) -> float:
    counts = load_counts(problem, claim_device(hardware, ranks.rank), ranks)
    kernel, reference = (Likelihood(counts, problem.signatures, make).kernel for make in (candidate, TiledKernel))
    factors, part = counts.random_factors(problem.signatures.shape[1]), counts.whole
    stride = -(-len(counts.table) * counts.n_genes // _TRIAL_ENTRIES)  # for spots from all over the table
    part.spots[:, 1], part.spots[:, 2] = -(-part.spots[:, 1] // stride), stride

    def sweep(of: Kernel, wanted: Wanted) -> Sweep:
        out = Sweep.zeros(factors)
        of.add_part(out, factors, part, wanted)
        of.add_listed(out, factors, wanted)
        return out

    def seconds(of: Kernel) -> float:
        started = time.perf_counter()
        sweep(of, Wanted(value=False)).d_detection.sum().item()  # which waits for the device
        return time.perf_counter() - started

    expected = sweep(reference, Wanted())
    for value, genes in product([True, False], repeat=2):  # each is compiled apart
        pairs = [*zip(sweep(kernel, Wanted(value=value, genes=genes)), expected, strict=True)]
        for found, right in pairs[0 if value else 1 : None if genes else 3]:
            if not (error := _relative_error(found, right)) < _TOLERANCE:
                raise UserError(f"it is off by {error:.0e} on GPU {ranks.rank}")
    return min(seconds(reference), seconds(reference)) / min(seconds(kernel), seconds(kernel))


def _relative_error(found: Tensor, right: Tensor) -> float:
    return float((found - right).double().norm() / right.double().norm().clamp_min(1e-30))

"""Pick the fastest kernel that works on the device."""

import logging
import time
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from spotatlas.engine.kernels.counts import Counts
from spotatlas.engine.kernels.spots import SpotPriors, SpotSites
from spotatlas.engine.kernels.sweep import TILE_GENES, Factors, Kernel, Part, Sweep, Wanted
from spotatlas.engine.kernels.tiled import TiledKernel
from spotatlas.engine.kernels.torch_spots import TorchSpots

log = logging.getLogger(__name__)
TOLERANCE = 1e-3
_TRIAL_ENTRIES = 2**28


def fastest_kernel(counts: Counts, signatures: Tensor) -> Kernel:
    if counts.device.type == "cpu":
        from spotatlas.engine.kernels.cpu import CpuKernel

        return CpuKernel(counts, signatures)
    kernel = triton_or_pytorch(counts, signatures)
    if isinstance(kernel, TiledKernel):
        return kernel
    return faster_of([kernel, TiledKernel(counts, signatures)], counts, signatures.shape[1])


def spots_for(device: torch.device) -> Callable[[SpotPriors, int], SpotSites]:
    if device.type == "cpu":
        from spotatlas.engine.kernels.cpu_spots import CpuSpots

        return CpuSpots
    return TorchSpots


def faster_of(kernels: list[Kernel], counts: Counts, n_types: int) -> Kernel:
    """By the better of two trials on these very counts."""
    factors, part = random_factors(counts, n_types), _trial_part(counts)

    def seconds(kernel: Kernel) -> float:
        started = time.perf_counter()
        _trial(kernel, factors, part, Wanted(value=False)).d_detection.sum().item()  # which waits for the device
        return time.perf_counter() - started

    times = [min(seconds(kernel) for _ in range(2)) for kernel in kernels]
    for kernel, taken in zip(kernels, times, strict=True):
        log.info("A trial of the %s kernel takes %.1f ms", kernel.name, 1000 * taken)
    return kernels[times.index(min(times))]


def triton_or_pytorch(counts: Counts, signatures: Tensor) -> Kernel:
    """Triton, if it compiles here and agrees with the PyTorch kernel on these very counts."""
    try:
        from spotatlas.engine.kernels.gpu import TritonKernel

        kernel = TritonKernel(counts, signatures)
        error = disagreement(kernel, counts, signatures)
    except Exception as failure:  # a missing C compiler, an old card and an old driver all fail differently
        log.warning("Triton cannot run here, so the slower PyTorch kernel takes over: %r", failure)
        return TiledKernel(counts, signatures)
    if not error < TOLERANCE:
        log.warning("Triton is off by %.1e on this card, so the slower PyTorch kernel takes over.", error)
        return TiledKernel(counts, signatures)
    return kernel


def random_factors(counts: Counts, n_types: int) -> Factors:
    n_spots, n_sections, width = len(counts.table), len(counts.starts) - 1, len(counts.whole.tiles) * TILE_GENES
    generator = torch.Generator(counts.device).manual_seed(0)
    shapes = (n_spots, n_types), (n_spots,), (width,), (n_sections, width), (n_sections, width)
    return Factors(*(torch.rand(shape, generator=generator, device=counts.device) + 0.1 for shape in shapes))


def disagreement(kernel: Kernel, counts: Counts, signatures: Tensor) -> float:
    """The largest relative error against the PyTorch kernel, over every variant that training will call."""
    factors, part = random_factors(counts, signatures.shape[1]), _trial_part(counts)
    expected = _trial(TiledKernel(counts, signatures), factors, part, Wanted())
    pairs = []
    for wanted in (Wanted(), Wanted(value=False), Wanted(genes=False), Wanted(value=False, genes=False)):
        found = _trial(kernel, factors, part, wanted)
        pairs += [*zip(found, expected, strict=True)][0 if wanted.value else 1 : None if wanted.genes else 3]
    return largest_error(pairs)


def largest_error(pairs: Iterable[tuple[Tensor, Tensor]]) -> float:
    """Of each first tensor, relative to its second. NaN if any is."""
    errors = [(found - right).double().norm() / right.double().norm().clamp_min(1e-30) for found, right in pairs]
    return float(torch.stack(errors).max())


def _trial_part(counts: Counts) -> Part:
    """Every gene, and spots from all over the table."""
    spots, tiles, weights = counts.whole
    spots[:, 2] = -(-len(counts.table) * counts.n_genes // _TRIAL_ENTRIES)
    spots[:, 1] = -(-spots[:, 1] // spots[:, 2])
    return Part(spots, tiles, weights)


def _trial(kernel: Kernel, factors: Factors, part: Part, wanted: Wanted) -> Sweep:
    out = Sweep.zeros(factors)
    kernel.add_part(out, factors, part, wanted)
    kernel.add_listed(out, factors, wanted)
    return out

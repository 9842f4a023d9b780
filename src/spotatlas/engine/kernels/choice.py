"""Pick the fastest kernel that works on the device."""

import logging
import time

import torch

from spotatlas.engine.kernels.counts import Counts
from spotatlas.engine.kernels.sweep import Factors, Kernel, Sweep
from spotatlas.engine.kernels.tiled import TiledKernel

log = logging.getLogger(__name__)
TOLERANCE = 1e-3


def fastest_kernel(counts: Counts, n_types: int) -> Kernel:
    if counts.stored.device.type == "cpu":
        from spotatlas.engine.kernels.cpu import CpuKernel

        return CpuKernel(counts)
    kernel = triton_or_pytorch(counts, n_types)
    return kernel if isinstance(kernel, TiledKernel) else faster_of([kernel, TiledKernel(counts)], counts, n_types)


def faster_of(kernels: list[Kernel], counts: Counts, n_types: int) -> Kernel:
    """By the better of two passes over these very counts."""
    factors = random_factors(counts, n_types)

    def seconds(kernel: Kernel) -> float:
        started = time.perf_counter()
        kernel(factors, with_value=False, with_genes=True).d_detection.sum().item()  # which waits for the device
        return time.perf_counter() - started

    times = [min(seconds(kernel) for _ in range(2)) for kernel in kernels]
    for kernel, taken in zip(kernels, times, strict=True):
        log.info("A pass of the %s kernel takes %.1f ms", kernel.name, 1000 * taken)
    return kernels[times.index(min(times))]


def triton_or_pytorch(counts: Counts, n_types: int) -> Kernel:
    """Triton, if it compiles here and agrees with the PyTorch kernel on these very counts."""
    try:
        from spotatlas.engine.kernels.gpu import TritonKernel

        kernel = TritonKernel(counts)
        error = disagreement(kernel, counts, n_types)
    except Exception as failure:  # a missing C compiler, an old card and an old driver all fail differently
        log.warning("Triton cannot run here, so the slower PyTorch kernel takes over: %r", failure)
        return TiledKernel(counts)
    if not error < TOLERANCE:
        log.warning("Triton is off by %.1e on this card, so the slower PyTorch kernel takes over.", error)
        return TiledKernel(counts)
    return kernel


def random_factors(counts: Counts, n_types: int) -> Factors:
    (n_spots, width), n_sections, device = counts.stored.shape, len(counts.starts) - 1, counts.stored.device
    generator = torch.Generator(device).manual_seed(0)
    shapes = (n_spots, n_types), (n_spots,), (n_types, width), (n_sections, width), (n_sections, width)
    return Factors(*(torch.rand(shape, generator=generator, device=device) + 0.1 for shape in shapes))


def disagreement(kernel: Kernel, counts: Counts, n_types: int) -> float:
    """The largest relative error against the PyTorch kernel, over every variant that training will call."""
    factors = random_factors(counts, n_types)
    expected = TiledKernel(counts)(factors, with_value=True, with_genes=True)
    errors = []
    for with_value in (True, False):
        for with_genes in (True, False):
            found = kernel(factors, with_value=with_value, with_genes=with_genes)
            for part in range(0 if with_value else 1, len(Sweep._fields) if with_genes else 3):
                errors.append(((found[part] - expected[part]).norm() / expected[part].norm()).double())
    return float(torch.stack(errors).max())

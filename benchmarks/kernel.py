"""The likelihood's kernels and the spots' step alone. Needs only torch, numpy, numba and, for a GPU, Triton."""

import argparse
import time
from collections.abc import Callable
from statistics import median
from types import SimpleNamespace

import numpy as np
import torch

from spotatlas.engine.kernels.counts import Counts
from spotatlas.engine.kernels.cpu_spots import CpuSpots
from spotatlas.engine.kernels.estimate import Estimate
from spotatlas.engine.kernels.layout import GeneLayout, GeneTally
from spotatlas.engine.kernels.likelihood import Likelihood, portable_kernel, triton_kernel
from spotatlas.engine.kernels.sampling import Sampling
from spotatlas.engine.kernels.spots import ABUNDANCE, Given
from spotatlas.engine.kernels.sweep import Factors, Wanted
from spotatlas.engine.kernels.tiled import TiledKernel
from spotatlas.engine.kernels.torch_spots import TorchSpots
from spotatlas.model.cell2location import N_GROUPS, SpotData

SECTION_SPOTS, GENES = 4000, 12_000
GRADIENTS = Wanted(value=False)


def seconds(work: Callable[[], object], device: torch.device) -> float:
    times = []
    for _ in range(6):
        started = time.perf_counter()
        work()
        torch.get_device_module(device).synchronize()
        times.append(time.perf_counter() - started)
    return median(times[1:])


def simulate(
    n_spots: int, n_types: int, counts_per_spot: float, device: torch.device, *, is_sparse: bool
) -> tuple[Counts, np.ndarray, Factors]:
    rng = np.random.default_rng(0)
    signatures = np.exp(rng.normal(0, 1.6, (GENES, 1)) + rng.normal(0, 0.7, (GENES, n_types))).astype(np.float32)
    dense = rng.poisson(signatures[:, 0] / signatures[:, 0].sum() * counts_per_spot, (SECTION_SPOTS // 4, GENES))
    rows, genes = np.nonzero(dense)
    block = SimpleNamespace(indptr=np.searchsorted(rows, range(len(dense) + 1)), indices=genes, data=dense[rows, genes])
    tally, sizes = GeneTally.of([block], GENES), [SECTION_SPOTS] * (n_spots // SECTION_SPOTS)
    layout = GeneLayout.sparse(tally) if is_sparse else GeneLayout.dense(tally, signatures)
    counts = Counts([[block] * 4] * len(sizes), sizes=sizes, layout=layout, device=device)
    padded = counts.random_factors(n_types)
    return counts, signatures, Factors(*padded[:2], *(each[..., :GENES].contiguous() for each in padded[2:]))


def time_sampled(likelihood: Likelihood, factors: Factors) -> float:
    estimate = Estimate(likelihood, Sampling(likelihood.counts, factors.amounts.shape[1]), with_genes=True)
    if not likelihood.counts.layout.is_sparse:
        estimate.anchor(factors)

    def pair_of_steps() -> None:
        estimate.resample(np.random.default_rng(0), with_value=False)
        estimate(factors, GRADIENTS)
        estimate(factors, GRADIENTS)

    return seconds(pair_of_steps, likelihood.counts.device) / 2


def time_spots(n_spots: int, n_types: int, device: torch.device) -> float:
    ones, rates = torch.ones(n_spots, device=device), torch.zeros(ABUNDANCE + n_types, device=device)
    spots = (CpuSpots if device.type == "cpu" else TorchSpots)(SpotData(0 * ones.long(), ones, ones), n_types)
    noise = spots.noise(torch.Generator(device))

    def step() -> None:
        given = Given(ones.new_ones(N_GROUPS, n_types), ones.new_ones(1, 1), *spots.draw(noise, 1))
        spots.step(noise, 1, given, rates, 0, with_value=False)

    return seconds(step, device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--spots", type=int, default=5 * SECTION_SPOTS)
    parser.add_argument("--types", type=int, default=30)
    options = parser.parse_args()
    device, sizes = options.device, (options.spots, options.types)
    fastest_kernel = portable_kernel if device.type == "cpu" else triton_kernel

    def say(name: str, taken: float) -> None:
        print(f"{name}: {1000 * taken:.2f} ms, {taken / options.spots * 1e9:,.1f} ns a spot", flush=True)

    counts, signatures, factors = simulate(*sizes, 8000, device, is_sparse=False)
    for make in (TiledKernel, fastest_kernel):
        likelihood = Likelihood(counts, signatures, make)
        say(f"A pass, {likelihood.kernel.name}", seconds(lambda: likelihood(factors, GRADIENTS), device))  # noqa: B023
    say("A sampled step", time_sampled(likelihood, factors))
    for counts_per_spot in (170, 800):
        counts, signatures, factors = simulate(*sizes, counts_per_spot, device, is_sparse=True)
        density = (len(counts.listed_genes) + int(counts.table.count_nonzero())) / options.spots / GENES
        say(
            f"A sparse step, {density:.1%} non-zero",
            time_sampled(Likelihood(counts, signatures, fastest_kernel), factors),
        )
    say("The spots' priors and Adam", time_spots(*sizes, device))


if __name__ == "__main__":
    main()

"""The rate of the loop that solves spots under the tuned priors, on one core, against a matrix product's."""

import timeit

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from spotatlas.core.threads import limited_threads
from spotatlas.engine.direct.cpu import CpuSpots
from spotatlas.model.tuned.likelihood import ROUNDS, Likelihood

GENES = 12_000
OPERATIONS = 6  # for a count and a state in a round: three multiply-adds

rng = np.random.default_rng(0)
square = rng.random((2000, 2000), np.float32)
with threadpool_limits(1), limited_threads(1):
    peak = 2 * len(square) ** 3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=5))
    print(f"A float32 matrix product: {peak / 1e9:.0f} GFLOP/s")
    for name, n_spots, density in (("Visium", 1000, 0.3), ("HD", 20_000, 0.01)):
        counts = sparse.random(n_spots, GENES, density, "csr", np.float32, rng).ceil()
        for n_states in (32, 96):
            profiles = rng.dirichlet(np.ones(GENES), n_states).astype(np.float32)
            likelihood = Likelihood(profiles, 0.02 * profiles.mean(axis=0), np.full(GENES, 0.08, np.float32))
            names = {"spots": CpuSpots(counts), "likelihood": likelihood}
            seconds = min(timeit.repeat("spots.solve(likelihood)", number=1, repeat=3, globals=names))
            rate = OPERATIONS * ROUNDS * counts.nnz * n_states / seconds
            print(
                f"{name}, {n_states} states: {n_spots / seconds:,.0f} spots a second, "
                f"{rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of the product's"
            )

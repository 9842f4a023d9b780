"""The tuned priors' solver in PyTorch, against the CPU's."""

import numpy as np
import pytest
import torch

from tests.kernels.cases import DEVICE

sparse = pytest.importorskip("scipy.sparse")
pytest.importorskip("threadpoolctl")


@pytest.mark.parametrize(
    ("n_spots", "n_components", "depth", "rounds"), [(1, 1, 50, 30), (70, 7, 2000, 30), (70, 33, 15, 3), (9, 4, 300, 0)]
)
def test_the_signal_and_the_tally_are_the_cpus(monkeypatch, n_spots, n_components, depth, rounds):
    from spotatlas.engine.direct import cpu, gpu
    from spotatlas.model.tuned.likelihood import Likelihood

    monkeypatch.setattr(gpu, "_ENTRIES_AT_ONCE", 32 * 150)  # several batches, and a short last one
    rng = np.random.default_rng(0)
    profiles = rng.dirichlet(np.full(150, 0.3), n_components).astype(np.float32)
    dense = rng.poisson(depth * rng.dirichlet(np.ones(n_components), n_spots) @ profiles)
    dense[1:2] = 0  # a spot with no count in the fitted genes
    counts = sparse.csr_matrix(dense[:, ::-1], dtype=np.int32)[:, ::-1]
    likelihood = Likelihood(profiles, 0.02 * profiles.mean(axis=0), rng.uniform(0.01, 0.3, 150).astype(np.float32))
    solvers = cpu.CpuSpots(counts), gpu.TorchSpots(torch.device(DEVICE), counts)
    cost = rng.random((n_spots, n_components), np.float32)

    (signal, tally), (found, found_tally) = (solver.step(likelihood, None, rounds, cost) for solver in solvers)
    solved = [solver.solve(likelihood, signal + 1, 2) for solver in solvers]

    for ours, theirs in [(found, signal), solved, *zip(found_tally, tally, strict=True)]:
        assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(theirs)

"""What can be known of a GPU step without a GPU.

PyTorch's meta device holds no values. It refuses, as CUDA does, to mix its tensors with the host's, and it fails
wherever CUDA would make the host wait for a value.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch

from spotatlas.engine.interface import Hardware, load_engine
from spotatlas.engine.kernels.tiled import _TILE_ENTRIES
from tests.engine.problems import simulated

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("shares_globals", [False, True])
@pytest.mark.parametrize("layout", ["exact", "sampled", "sparse"])
def test_steps_stay_on_the_device(monkeypatch, tmp_path, shares_globals, layout):
    from spotatlas.engine.kernels.sampling import Sampling
    from spotatlas.engine.ranks import Ranks
    from spotatlas.engine.schedule import Schedule
    from spotatlas.engine.shard import Shard
    from spotatlas.engine.windows import take_steps

    nuclei = np.full(70, 8, np.float32)
    problem, _ = simulated(n_genes=400, max_steps=1, nuclei=nuclei, nuclei_error=0.2)
    problem.sections[0].counts.data[0] = 50_000  # past what the table holds
    if shares_globals:
        first = load_engine("fused")(problem, Hardware("cpu"), tmp_path / "fit.pt")
        problem = replace(problem, frozen=first.shared_sites())
    monkeypatch.setitem(_TILE_ENTRIES, "meta", 2**20)
    monkeypatch.setattr("spotatlas.engine.loading.is_sparse", lambda *_: layout == "sparse")
    monkeypatch.setattr("spotatlas.engine.kernels.layout._DENSE_FROM", 0.9)
    monkeypatch.setattr(Sampling, "saves_time", layout != "exact")
    torch.ones(1, device="meta").add(1)  # the first such sum imports modules that need the real Generator
    monkeypatch.setattr(torch, "Generator", lambda _, on_host=torch.Generator: on_host())
    shard = Shard(problem, torch.device("meta"), Ranks())

    measured = take_steps(shard, Schedule(), range(2))
    shard.keep()

    assert all(each.is_meta for each in [*measured.losses.values(), measured.noise, *shard.kept.values()])

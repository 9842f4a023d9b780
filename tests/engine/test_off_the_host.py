"""What can be known of a GPU step without a GPU.

PyTorch's meta device holds no values. It refuses, as CUDA does, to mix its tensors with the host's, and it fails
wherever CUDA would make the host wait for a value.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch

from spotatlas.engine.interface import Hardware, load_engine
from tests.engine.problems import simulated

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("shares_globals", [False, True])
def test_a_step_stays_on_the_device(monkeypatch, tmp_path, shares_globals):
    from spotatlas.engine.kernels.tiled import _TILE_ENTRIES
    from spotatlas.engine.ranks import Ranks
    from spotatlas.engine.shard import Shard

    monkeypatch.setitem(_TILE_ENTRIES, "meta", 2**20)
    # Pyro's own reads the values to check them, once, before any step.
    monkeypatch.setattr("spotatlas.engine.guide.init_to_mean", lambda site: site["fn"].mean)
    problem, _ = simulated(max_steps=1, nuclei=np.full(70, 8, np.float32), nuclei_error=0.2, priors="tuned")
    problem.sections[0].counts.data[0] = 50_000  # past what two bytes hold
    if shares_globals:
        first = load_engine("fused")(problem, Hardware("cpu"), tmp_path / "fit.pt")
        problem = replace(problem, frozen=first.shared_sites())
    shard = Shard(problem, torch.device("meta"), Ranks())

    loss = shard.loss([torch.empty_like(block.parameters[0]) for block in shard.blocks], with_value=True)
    shard.step(0, dict.fromkeys(shard.optimisers, 0.1))

    gradients = [optimiser.block.parameters.grad for optimiser in shard.optimisers.values()]
    assert all(tensor.is_meta for tensor in [loss, *gradients, *shard.state().values()])

"""The loss of a finished fit with cell2location's priors, without the noise of samples."""

from collections.abc import Mapping

import numpy as np
import torch

from spotatlas.core.lognormal import LogNormal
from spotatlas.engine.block import parameters_of
from spotatlas.engine.interface import Problem
from spotatlas.engine.ranks import Ranks
from spotatlas.engine.shard import Shard

CPU = torch.device("cpu")


def shard_at(problem: Problem, sites: Mapping[str, LogNormal]) -> Shard:
    """With these posteriors for some of its trained sites."""
    shard = Shard(problem, CPU, Ranks())
    for name, state in shard.by_site(shard.kept).items():
        if name in sites:
            state[:2] = parameters_of(sites[name], CPU)
    shard.go_back()
    return shard


def exact_loss(problem: Problem, sites: Mapping[str, LogNormal], n_draws: int) -> float:
    """The mean over draws from these posteriors, each with a pass over all counts."""
    shard = shard_at(problem, sites)
    noises = shard.noise(0, 0)
    return float(np.mean([float(shard.step(next(noises), 0, 0, with_value=True)) for _ in range(n_draws)]))

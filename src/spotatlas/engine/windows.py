"""Take a window of steps, on samples of the counts where that saves time, and let exact passes judge the samples."""

from typing import NamedTuple

import torch
from torch import Tensor

from spotatlas.engine.kernels.estimate import Estimate, noise_added
from spotatlas.engine.kernels.sampling import Sampling
from spotatlas.engine.kernels.sweep import Factors, Sweep, Wanted
from spotatlas.engine.schedule import LOSS_EVERY, WINDOW, Schedule
from spotatlas.engine.shard import Shard

_EARLY_ANCHORS = (10, 20, 34)  # the first steps move far
_JUDGED_IN_DECAY = 4  # one window in so many


class Measured(NamedTuple):
    """On this rank. The last loss is exact if the samples were judged."""

    losses: dict[int, Tensor]  # by step
    noise: Tensor  # that sampling added to the last step's gradients; 0 if that step had no sample to judge
    passes: int  # over all counts


def take_steps(shard: Shard, schedule: Schedule, window: range) -> Measured:
    sampling = Sampling(shard.counts, shard.n_types, schedule.sample_multiple_now)
    estimate = Estimate(shard.likelihood, sampling, with_genes=shard.optimiser is not None)
    generator = shard.sampler(window.start, schedule.setbacks)
    losses, added, passes = {}, torch.zeros((), device=shard.counts.device), 0

    def has_value(step: int) -> bool:
        return (step + 1) % LOSS_EVERY == 0 or step == window[-1]

    def judged(factors: Factors, wanted: Wanted) -> Sweep:
        exact = shard.likelihood(factors, wanted)
        added.copy_(noise_added(estimate(factors, wanted), exact, factors, wanted))
        return exact

    is_judged = (
        schedule.hold is None or window.stop // WINDOW % _JUDGED_IN_DECAY == 0 or window.stop == schedule.n_steps
    )
    for step, noise in zip(window, shard.noise(window.start, schedule.setbacks), strict=False):
        likelihood = None
        if sampling.saves_time:
            if not shard.counts.layout.is_sparse and (step == window.start or step in _EARLY_ANCHORS):
                estimate.anchor(shard.means())
                passes += 1
            if noise.sign > 0 or step in _EARLY_ANCHORS:
                estimate.resample(generator, with_value=has_value(step) or has_value(step + 1))
            likelihood = judged if is_judged and step == window[-1] else estimate
        passes += likelihood is not estimate
        loss = shard.step(noise, step, schedule.rate(step), with_value=has_value(step), likelihood=likelihood)
        if has_value(step):
            losses[step + 1] = loss
    return Measured(losses, added, passes)

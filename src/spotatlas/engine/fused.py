"""The fused engine: cell2location's model and guide, with a fast likelihood and a short schedule."""

import logging
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from spotatlas.core.errors import UserError
from spotatlas.core.lognormal import LogNormal
from spotatlas.engine.devices import claim_device, describe_device, explaining_out_of_memory, peak_bytes
from spotatlas.engine.fit import Fit, TrainingRecord
from spotatlas.engine.interface import Hardware, Problem
from spotatlas.engine.progress import Checkpoint, Progress
from spotatlas.engine.ranks import Ranks, run_ranks
from spotatlas.engine.schedule import LOSS_EVERY, MOST_SETBACKS, Schedule
from spotatlas.engine.shard import Shard

log = logging.getLogger(__name__)


def fit(problem: Problem, hardware: Hardware, checkpoint: Path) -> Fit:
    result = run_ranks(partial(_fit_rank, problem, hardware, checkpoint), hardware.ranks)
    assert result is not None
    return result


def _fit_rank(problem: Problem, hardware: Hardware, checkpoint: Path, ranks: Ranks) -> Fit | None:
    device = claim_device(hardware, ranks.rank)
    ranks.meet(device)
    with explaining_out_of_memory():
        shard = Shard(problem, device, ranks)
        kernel = shard.model.likelihood.kernel.name
        log.info(
            "%d spots x %d genes x %d types, with the %s kernel", shard.model.n_obs, *problem.signatures.shape, kernel
        )
        schedule = Schedule(problem.max_steps) if problem.max_steps else Schedule()
        schedule, seconds = train(shard, schedule, ranks, Checkpoint(checkpoint))
        peak = ranks.sum(torch.tensor(peak_bytes(device), device=device))
        whole = shard.gather({group: optimiser.block.parameters for group, optimiser in shard.optimisers.items()})
    if ranks.rank != 0:
        return None
    sites = {
        site: LogNormal(rows[..., 0].numpy(), F.softplus(rows[..., 1]).numpy())
        for site, rows in whole.items()
        if rows is not None
    }
    record = TrainingRecord(
        engine="fused",
        device=describe_device(device) + (f" x {ranks.size}" if ranks.size > 1 else ""),
        kernel=kernel,
        steps=schedule.step,
        converged=schedule.converged,
        setbacks=schedule.setbacks,
        seconds=seconds,
        peak_bytes=int(peak),
        loss_steps=schedule.loss_steps,
        losses=schedule.losses,
    )
    return Fit(problem.frozen | sites, record)


def train(shard: Shard, schedule: Schedule, ranks: Ranks, checkpoint: Checkpoint) -> tuple[Schedule, float]:
    """Return the finished schedule, and the seconds of training over all attempts."""
    earlier_seconds = 0.0
    if saved := checkpoint.load():
        schedule, earlier_seconds = Schedule(**saved["schedule"]), saved["seconds"]
        shard.restore(shard.scatter(saved.pop("sites")))
    progress, last_good = Progress(schedule.step), shard.state()

    def snapshot() -> dict[str, object] | None:
        sites, seconds = shard.gather(last_good), earlier_seconds + progress.seconds
        state = {"step": schedule.step, "schedule": asdict(schedule), "seconds": seconds, "sites": sites}
        return state if ranks.rank == 0 else None

    while window := schedule.next_window():
        measured = _take_steps(shard, schedule, window)
        state = shard.state()
        # The one wait for the device in a window, and one decision for all ranks.
        is_broken = torch.stack([~rows.isfinite().all() for rows in state.values()]).any()
        flags = torch.stack([is_broken, torch.full_like(is_broken, checkpoint.is_due)]).double()
        broken, due, *values = ranks.sum(torch.cat([flags, torch.stack(list(measured.values()))])).tolist()
        losses = dict(zip(measured, values, strict=True))
        if broken or not schedule.is_sound(losses):
            _set_back(schedule, window)
            shard.restore(last_good)
            continue
        schedule.accept(window, losses)
        last_good = state
        if ranks.rank == 0:
            progress.report(schedule.step, schedule.n_steps, values[-1], is_exact=schedule.hold is not None)
        if due:
            checkpoint.save(snapshot)
    return schedule, earlier_seconds + progress.seconds


def _take_steps(shard: Shard, schedule: Schedule, window: range) -> dict[int, Tensor]:
    losses = {}
    for step, noise in zip(window, shard.noise(window.start, schedule.setbacks), strict=False):
        with_value = (step + 1) % LOSS_EVERY == 0 or step == window[-1]
        loss = shard.loss(noise, with_value=with_value)
        shard.step(step, {group: schedule.rate(group, step) for group in shard.optimisers})
        if with_value:
            losses[step + 1] = loss
    return losses


def _set_back(schedule: Schedule, window: range) -> None:
    if schedule.setbacks == MOST_SETBACKS:
        raise UserError(
            f"The fit diverged after step {window.start}, also at 1/{2**MOST_SETBACKS} of the learning rate, so no "
            "result is written. Check that the signatures are mean counts per cell, not scaled or summed, and that "
            "mapping.cells_per_spot and mapping.detection_alpha in config/config.yaml are plausible."
        )
    schedule.setbacks += 1
    log.warning("The fit diverged after step %d. Going back there, with half the learning rate.", window.start)

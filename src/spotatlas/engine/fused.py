"""The fused engine: cell2location's model and guide, with a fast likelihood and a short schedule."""

import logging
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch

from spotatlas.core.errors import UserError
from spotatlas.engine.block import posterior_of
from spotatlas.engine.devices import (
    bytes_of_the_caller,
    claim_device,
    describe_device,
    explaining_out_of_memory,
    peak_bytes,
)
from spotatlas.engine.fit import Fit, TrainingRecord
from spotatlas.engine.interface import Hardware, Problem
from spotatlas.engine.kernels.likelihood import KernelMaker
from spotatlas.engine.progress import Checkpoint, Progress
from spotatlas.engine.ranks import Ranks, run_ranks
from spotatlas.engine.schedule import MOST_SETBACKS, Schedule
from spotatlas.engine.shard import Shard
from spotatlas.engine.trial import choose_kernel
from spotatlas.engine.windows import take_steps
from spotatlas.model.cell2location_background import HELD_SITES, large_background

log = logging.getLogger(__name__)
_LARGE_BACKGROUND_FROM = 100  # steps, in which the types take what they can explain


def fit(problem: Problem, hardware: Hardware, checkpoint: Path) -> Fit:
    kernel = choose_kernel(problem, hardware)
    result = run_ranks(partial(_fit_rank, problem, hardware, checkpoint, kernel), hardware.ranks)
    assert result is not None
    return result


def _fit_rank(
    problem: Problem, hardware: Hardware, checkpoint: Path, make_kernel: KernelMaker, ranks: Ranks
) -> Fit | None:
    device = claim_device(hardware, ranks.rank)
    not_ours = bytes_of_the_caller(device)
    ranks.meet(device)
    with explaining_out_of_memory():
        shard = Shard(problem, device, ranks, make_kernel)
        kernel = shard.likelihood.kernel.name
        sizes = len(shard.counts.table), *problem.signatures.shape
        log.info("%d spots x %d genes x %d types, with the %s kernel", *sizes, kernel)
        if shard.counts.layout.is_sparse:
            log.info("The counts are sparse, so only their non-zeros are kept.")
        schedule = Schedule(problem.max_steps) if problem.max_steps else Schedule()
        schedule, seconds = _train(problem, shard, schedule, Checkpoint(checkpoint))
        log.info("%d steps took %d passes over all counts", schedule.step, schedule.passes)
        peak = ranks.sum(torch.tensor(peak_bytes(device) - not_ours, device=device))
        whole = shard.gather()
    if whole is None:
        return None
    sites = {site: posterior_of(*state[:2]) for site, state in shard.by_site(whole).items()}
    record = TrainingRecord(
        engine="fused",
        device=describe_device(device) + (f" x {ranks.size}" if ranks.size > 1 else ""),
        kernel=kernel,
        steps=schedule.step,
        passes=schedule.passes,
        converged=schedule.converged,
        setbacks=schedule.setbacks,
        seconds=seconds,
        peak_bytes=int(peak),
        loss_steps=schedule.loss_steps,
        losses=schedule.losses,
        held_background=bool(shard.held),
    )
    return Fit(problem.frozen | sites, record)


def _train(problem: Problem, shard: Shard, schedule: Schedule, checkpoint: Checkpoint) -> tuple[Schedule, float]:
    """Return the finished schedule, and the seconds of training over all attempts."""
    earlier_seconds, ranks = 0.0, shard.ranks
    if saved := checkpoint.load():
        schedule, earlier_seconds = Schedule(**saved["schedule"]), saved["seconds"]
        shard.take_up(saved.pop("state"))
        shard.held = saved["held"]
    progress = Progress(schedule.step)

    def snapshot() -> dict[str, object] | None:
        state, seconds = shard.gather(), earlier_seconds + progress.seconds
        about = {"step": schedule.step, "schedule": asdict(schedule), "seconds": seconds, "held": shard.held}
        return None if state is None else about | {"state": state}

    while window := schedule.next_window():
        if problem.large_background and schedule.step == _LARGE_BACKGROUND_FROM and schedule.hold is None:
            log.info("The sections differ in ways that no type explains, so all get a large background.")
            shard.start_afresh(large_background(problem.signatures, problem.cells_per_spot))
            shard.held = HELD_SITES
        measured = take_steps(shard, schedule, window)
        # The one wait for the device in a window, and one decision for all ranks.
        is_broken = ~shard.is_finite()
        flags = torch.stack(
            [is_broken, torch.full_like(is_broken, checkpoint.is_due), measured.noise / ranks.size]
        ).double()
        broken, due, noise, *values = ranks.sum(torch.cat([flags, torch.stack([*measured.losses.values()])])).tolist()
        losses = dict(zip(measured.losses, values, strict=True))
        schedule.passes += measured.passes
        if broken or not schedule.is_sound(losses):
            _set_back(schedule, window)
            shard.go_back()
            continue
        schedule.accept(window, losses, noise)
        shard.keep()
        if ranks.rank == 0:
            progress.report(schedule.step, schedule.n_steps, values[-1], is_exact=schedule.hold is not None)
        if due:
            checkpoint.save(snapshot)
    return schedule, earlier_seconds + progress.seconds


def _set_back(schedule: Schedule, window: range) -> None:
    if schedule.setbacks == MOST_SETBACKS:
        raise UserError(
            f"The fit diverged after step {window.start}, also at 1/{2**MOST_SETBACKS} of the learning rate, so no "
            "result is written. Check that the signatures are mean counts per cell, not scaled or summed, and that "
            "mapping.cells_per_spot and mapping.detection_alpha in config/config.yaml are plausible."
        )
    schedule.setbacks += 1
    schedule.sample_multiple *= 2
    log.warning("The fit diverged after step %d. Going back there, with half the learning rate.", window.start)

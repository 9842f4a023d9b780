"""Did each fit converge, and did it run where and as planned?"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spotatlas.core.messages import counted
from spotatlas.core.units import GIB
from spotatlas.engine.fit import Fit, TrainingRecord
from spotatlas.plan.schema import Device, Plan
from spotatlas.qc import verdicts
from spotatlas.qc.verdicts import WORST_FIRST, Check, Status, verdict, worst

_NOTICEABLE_BYTES, _NOTICEABLE_MINUTES = GIB, 10
_NO_FITS = "Nothing was trained: every section comes from the finished atlas."


@dataclass(frozen=True)
class Training:
    name: str
    record: TrainingRecord
    estimated_bytes: int
    estimated_minutes: float

    @property
    def late_drop(self) -> float:
        """How far the loss fell between the last two fifths of training. Medians, because it is noisy."""
        fifth = max(1, len(self.record.losses) // 5)
        if len(self.record.losses) < 2:
            return np.nan
        before, last = np.median(self.record.losses[-2 * fifth : -fifth]), np.median(self.record.losses[-fifth:])
        return float((before - last) / abs(last))

    @property
    def status(self) -> Status:
        if self.record.steps < verdicts.LEAST_STEPS:
            return "fail"
        if self.record.converged is None:
            return verdicts.LATE_LOSS_DROP.judge(self.late_drop)
        # A schedule that was cut short still lowers its rate, which flattens the curve.
        is_cut_short = not self.record.converged and self.record.steps < verdicts.FULL_FUSED_STEPS
        by_curve = verdicts.FUSED_LATE_LOSS_DROP.judge(self.late_drop)
        return worst([by_curve, verdicts.SETBACKS.judge(self.record.setbacks), "warn" if is_cut_short else "pass"])


def read_trainings(plan: Plan, fit_files: Mapping[str, Path], globals_files: Mapping[str, Path]) -> list[Training]:
    trainings = []
    for label, files in (("shared parameters, on chunk", globals_files), ("chunk", fit_files)):
        for name, file in files.items():
            record, chunk = Fit.load(file).record, plan.chunk(name)
            device: Device = "cuda" if record.device.startswith("cuda") else "cpu"
            trainings.append(Training(f"{label} {name}", record, chunk.device_bytes[device], chunk.minutes[device]))
    return trainings


def check_convergence(trainings: list[Training], *, max_steps: int | None) -> Check:
    ranked = sorted(trainings, key=lambda each: (WORST_FIRST.index(each.status), -each.late_drop))
    if short := [each for each in ranked if each.status != "pass"]:
        record = short[0].record
        setbacks = f", and diverged and went back {counted(record.setbacks, 'time')}" if record.setbacks else ""
        reason = (
            f"The loss did not settle in {len(short)} of {counted(len(ranked), 'fit')}. The worst, {short[0].name}, "
            f"stopped after {counted(record.steps, 'step')}{setbacks}."
        )
    elif ranked:
        steps = max(each.record.steps for each in ranked)
        reason = f"The loss levelled off in every fit ({len(ranked)}), within {counted(steps, 'step')}."
    else:
        reason = _NO_FITS
    return verdict(
        "convergence",
        "Convergence",
        worst(each.status for each in ranked),
        ranked[0].late_drop if ranked else np.nan,
        measure="relative fall of the loss between the last two fifths of training, in the worst fit",
        reason=reason,
        cure="Remove or raise mapping.max_steps, and run again. Until then, the other checks mean little."
        if max_steps
        else "Look at the loss curve. If it is unsteady or still falls, check that the reference matches the tissue, "
        "and compare the maps with those from another seed.",
    )


def check_resources(trainings: list[Training], plan: Plan) -> Check:
    findings, ratios = [], []
    for each in trainings:
        record, minutes = each.record, each.record.seconds / 60
        ratios.append(record.peak_bytes / each.estimated_bytes)
        if plan.device == "cuda" and not record.device.startswith("cuda"):
            findings.append(f"The fit of {each.name} was planned for a GPU, but ran on {record.device}.")
        excess = record.peak_bytes - each.estimated_bytes
        if excess > _NOTICEABLE_BYTES and ratios[-1] > verdicts.MEMORY_OVER_ESTIMATE.warn:
            findings.append(f"The fit of {each.name} took {ratios[-1]:.1f} times the estimated memory.")
        if minutes > max(_NOTICEABLE_MINUTES, verdicts.TIME_OVER_ESTIMATE.warn * each.estimated_minutes):
            findings.append(f"The fit of {each.name} took {minutes:.0f} minutes, not {each.estimated_minutes:.0f}.")
    reason = _NO_FITS
    if trainings:
        largest = max(trainings, key=lambda each: each.record.peak_bytes)
        reason = (
            f"Trained on {' and '.join(sorted({each.record.device for each in trainings}))}, in "
            f"{sum(each.record.seconds for each in trainings) / 60:.1f} minutes (estimate: "
            f"{sum(each.estimated_minutes for each in trainings):.1f}) and at most "
            f"{largest.record.peak_bytes / GIB:.1f} GiB (estimate: {largest.estimated_bytes / GIB:.1f})."
        )
    return verdict(
        "resources",
        "Device, memory and time",
        "warn" if findings else "pass",
        max(ratios, default=np.nan),
        measure="measured over estimated peak memory, in the worst fit",
        reason=" ".join([*findings[:3], reason]),
        cure="The estimates of abundance are not affected. For the next run, set mapping.device to cuda to insist on "
        "a GPU, or lower chunking.memory_gb to leave more room.",
    )

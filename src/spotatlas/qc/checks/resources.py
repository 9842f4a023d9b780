"""Did each fit run where and as planned?"""

import numpy as np

from spotatlas.core.units import GIB
from spotatlas.plan.schema import Plan
from spotatlas.qc.training import NOTHING_TRAINED, Training
from spotatlas.qc.verdicts import (
    Above,
    Check,
    verdict,
)

MEMORY_OVER_ESTIMATE, TIME_OVER_ESTIMATE = Above(1.25), Above(2)
_NOTICEABLE_BYTES, _NOTICEABLE_MINUTES = GIB, 10


def check_resources(trainings: list[Training], plan: Plan) -> Check:
    findings, ratios, cures = [], [], ["The estimates of abundance are not affected."]
    for each in trainings:
        record, minutes = each.record, each.record.seconds / 60
        ratios.append(record.peak_bytes / each.estimated_bytes)
        if plan.device == "cuda" and not record.device.startswith("cuda"):
            findings.append(f"The fit of {each.name} was planned for a GPU, but ran on {record.device}.")
            cures.append("Set mapping.device to cuda to insist on a GPU.")
        excess = record.peak_bytes - each.estimated_bytes
        if excess > _NOTICEABLE_BYTES and ratios[-1] > MEMORY_OVER_ESTIMATE.warn:
            findings.append(f"The fit of {each.name} took {ratios[-1]:.1f} times the estimated memory.")
            cures.append("Lower chunking.memory_gb to leave more room.")
        if minutes > max(_NOTICEABLE_MINUTES, TIME_OVER_ESTIMATE.warn * each.estimated_minutes):
            findings.append(f"The fit of {each.name} took {minutes:.0f} minutes, not {each.estimated_minutes:.0f}.")
            cures.append("If the machine was busy with other work, give the next run cores or a GPU of its own.")
    reason = NOTHING_TRAINED
    if trainings:
        largest = max(trainings, key=lambda each: each.record.peak_bytes)
        places = sorted({f"{each.record.device} with the {each.record.kernel} kernel" for each in trainings})
        reason = (
            f"Trained on {' and '.join(places)}, in "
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
        cure=" ".join(dict.fromkeys(cures)),
    )

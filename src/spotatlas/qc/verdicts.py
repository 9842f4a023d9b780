"""The form of a verdict, and the limits between pass, warn and fail. docs/checks.md says how they were set."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf, isfinite
from typing import Literal

Status = Literal["pass", "warn", "fail"]
WORST_FIRST: tuple[Status, ...] = ("fail", "warn", "pass")


@dataclass(frozen=True)
class Check:
    name: str
    title: str
    status: Status
    value: float | None  # None where there was nothing to measure
    measure: str  # what the value is
    reason: str
    advice: str


@dataclass(frozen=True)
class Above:
    """Limits for a value that should be low. NaN passes."""

    warn: float
    fail: float = inf

    def judge(self, value: float) -> Status:
        return "fail" if value > self.fail else "warn" if value > self.warn else "pass"


@dataclass(frozen=True)
class Below:
    """Limits for a value that should be high. NaN passes."""

    warn: float
    fail: float = -inf

    def judge(self, value: float) -> Status:
        return "fail" if value < self.fail else "warn" if value < self.warn else "pass"


LEAST_STEPS, FULL_FUSED_STEPS = 100, 2000
LATE_LOSS_DROP = Above(0.002, 0.02)
FUSED_LATE_LOSS_DROP = Above(0.01, 0.05)  # its falling learning rate lowers even a converged loss
SETBACKS = Above(1)
RUNAWAY_FOLD, RUNAWAY_CELLS = 10, Above(0.05, 0.5)
SEAM_R = Below(0.95, 0.8)
SEAM_SCALE_SPREAD = Above(0.1, 0.5)
MEMORY_OVER_ESTIMATE, TIME_OVER_ESTIMATE = Above(1.25), Above(2)
BACKGROUND = Above(0.2, 0.5)
GROUP_STRENGTH = Above(0.22)
MARKER_R = Below(0.2)
TYPE_DISTANCE = Below(0.01)
MAP_CONTRAST = Below(1)
EXPLAINED_OF_TYPICAL, DEPTH_OF_TYPICAL, BACKGROUND_OVER_TYPICAL = Below(0.2), Below(0.1), Above(0.25)
NEW_SURPLUS = Above(0.05, 0.25)
DROPPED_SPOTS, DROPPED_GENES = Above(0.1, 0.5), Above(0.2)


def worst(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=WORST_FIRST.index, default="pass")


def verdict(name: str, title: str, status: Status, value: float, *, measure: str, reason: str, cure: str) -> Check:
    number = float(f"{value:.4g}") if isfinite(value) else None
    return Check(name, title, status, number, measure, reason, "Nothing to do." if status == "pass" else cure)

"""The form of a verdict. Nothing passes unless it was measured."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf, isfinite, isnan
from typing import Any, Literal

Status = Literal["pass", "not_measured", "warn", "fail"]
WORST_FIRST: tuple[Status, ...] = ("fail", "warn", "not_measured", "pass")


@dataclass(frozen=True)
class Check:
    name: str
    title: str
    status: Status
    value: float | None  # None where there was nothing to measure
    measure: str  # what the value is
    reason: str
    advice: str
    sections: list[str]  # those that it finds fault with
    cell_types: list[str]


@dataclass(frozen=True)
class Above:
    """Limits for a value that should be low."""

    warn: float
    fail: float = inf

    def judge(self, value: float) -> Status:
        if isnan(value):
            return "not_measured"
        return "fail" if value > self.fail else "warn" if value > self.warn else "pass"


@dataclass(frozen=True)
class Below:
    """Limits for a value that should be high."""

    warn: float
    fail: float = -inf

    def judge(self, value: float) -> Status:
        return Above(-self.warn, -self.fail).judge(-value)


def worst(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=WORST_FIRST.index, default="not_measured")


def overall(checks: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The head of qc.json: the worst `status` of what was measured, and the `checks`, worst first."""
    ranked = sorted(checks, key=lambda check: WORST_FIRST.index(check["status"]))
    return {"status": worst(each["status"] for each in ranked if each["status"] != "not_measured"), "checks": ranked}


def verdict(
    name: str,
    title: str,
    status: Status,
    value: float,
    *,
    measure: str,
    reason: str,
    cure: str,
    sections: Iterable[str] = (),
    cell_types: Iterable[str] = (),
) -> Check:
    number = float(f"{value:.4g}") if isfinite(value) else None
    if status == "pass" and number is None:
        status = "not_measured"
    advice = {"pass": "Nothing to do.", "not_measured": "This check says nothing for or against this run."}
    named = (list(dict.fromkeys(map(str, names))) for names in (sections, cell_types))
    return Check(name, title, status, number, measure, reason, advice.get(status, cure), *named)

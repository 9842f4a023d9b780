"""A new plan must not cost a finished project its fits, only because another machine makes it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from spotatlas.core.errors import UserError
from spotatlas.core.files import read_json, write_json
from spotatlas.core.receipts import is_current
from spotatlas.plan.budget import Budget


def note_fitted_plan(plan: Path, *, work: Path, note: Path) -> None:
    """Keep how a plan was made if its fits are finished, since other plans may come between it and the next."""
    with suppress(UserError):  # missing or damaged
        if _is_fitted(made := read_json(plan), work):
            write_json(note, {"budget": [made["device"], made["memory_gb"], made["memory_source"]]})


def plan_around_fits(make: Callable[[Budget], None], budget: Budget, *, plan: Path, work: Path, note: Path) -> None:
    """`make(budget)` writes the plan: with the fitted one's memory, if then nothing has to train."""
    if note.exists() and _is_another_machine(earlier := Budget(*read_json(note)["budget"]), budget):
        with suppress(UserError):  # it is raised below, if it holds for this machine too
            make(replace(earlier, warnings=budget.warnings))
            if _is_fitted(read_json(plan), work):
                return
    make(budget)


def _is_another_machine(earlier: Budget, now: Budget) -> bool:
    if "stated" in (earlier.source, now.source):
        return (earlier.source, earlier.gib) == (now.source, now.gib) and earlier.device != now.device
    return (earlier.device, earlier.source) != (now.device, now.source)


def _is_fitted(plan: dict[str, Any], work: Path) -> bool:
    fits = {
        work / folder / f"{chunk['name']}.npz": chunk[key]
        for chunk in plan["chunks"]
        for folder, key in (("fits", "fingerprint"), ("globals", "globals_fingerprint"))
        if chunk.get(key)
    }
    return all(is_current(file.with_suffix(".json"), file, fingerprint) for file, fingerprint in fits.items())

"""A new plan must not cost a finished project its fits, only because another machine or release makes it."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from spotatlas.core.errors import UserError
from spotatlas.core.files import read_json, write_json
from spotatlas.core.receipts import is_current
from spotatlas.plan.budget import Budget


def note_fitted_plan(plan: Path, *, work: Path, note: Path) -> None:
    """Keep how a plan was made if its fits are finished, since Snakemake deletes it before it makes the next."""
    with suppress(UserError):  # missing or damaged
        if _is_fitted(made := read_json(plan), work):
            budget = [made["device"], made["memory_gb"], made["memory_source"]]
            write_json(note, {"budget": budget, "respells_genes": made.get("respells_genes", False)})


def plan_around_fits(
    make: Callable[[Budget, bool], None], budget: Budget, *, plan: Path, work: Path, note: Path
) -> None:
    """`make(budget, respells_genes)` writes the plan: as the fitted one was made, if then nothing has to train."""
    if note.exists():
        noted = read_json(note)
        earlier = Budget(*noted["budget"])
        as_then = earlier if _is_only_another_machine(earlier, budget) else budget, noted["respells_genes"]
        if as_then != (budget, True):
            with suppress(UserError):  # it is raised below, if it holds for today's plan too
                make(*as_then)
                if _is_fitted(read_json(plan), work):
                    return
    make(budget, True)


def _is_only_another_machine(earlier: Budget, now: Budget) -> bool:
    if "stated" in (earlier.source, now.source):
        return (earlier.source, earlier.gib) == (now.source, now.gib)
    return (earlier.device, earlier.source) != (now.device, now.source)


def _is_fitted(plan: dict[str, Any], work: Path) -> bool:
    """A plan without fingerprints is of release 0.1.0, and fitting/upgrade.py judges its fits."""
    fits = {
        work / folder / f"{chunk['name']}.npz": chunk[key]
        for chunk in plan["chunks"]
        for folder, key in (("fits", "fingerprint"), ("globals", "globals_fingerprint"))
        if chunk.get(key)
    }
    return all(is_current(file.with_suffix(".json"), file, fingerprint) for file, fingerprint in fits.items())

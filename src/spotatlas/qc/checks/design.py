"""Did the plan warn of the study's design, and was anything tested?"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from spotatlas.qc.verdicts import Check, Status, verdict

_MOST_QUOTED = 5


def check_design(design: Mapping[str, Any]) -> Check:
    """`design` is from answers.json. This check is not in qc.json, which does not depend on `analysis`."""
    warnings, untested = design["warnings"], design["untested"]
    findings = [untested] * bool(untested) + warnings[:_MOST_QUOTED]
    findings += ["results/plan.txt has more."] * (len(warnings) > _MOST_QUOTED)
    status: Status = "not_measured" if untested else "pass"
    if warnings or (untested and design["asked"]):
        status = "warn"
    cure = "results/plan.txt says what to set under `analysis` in config/config.yaml. Running again trains nothing."
    check = verdict(
        "design",
        "Study design",
        status,
        len(warnings),
        measure="number of warnings about the study's design",
        reason=" ".join(findings) or "The design that the config declares was tested as it stands.",
        cure=cure,
    )
    return replace(check, advice=cure) if untested else check

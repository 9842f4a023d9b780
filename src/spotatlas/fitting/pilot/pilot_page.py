"""The pilot's one page."""

import math
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from spotatlas.config import Pilot
from spotatlas.core.files import write_json, write_text
from spotatlas.core.stage import stage
from spotatlas.engine.interface import Hardware
from spotatlas.fitting.pilot.trials import LOOSE, TIGHT, Trials
from spotatlas.fitting.planned import PlannedAtlas


@stage
def fit_pilot(
    *,
    plan: Path,
    selection: Path,
    sections: Path,
    signatures: Path,
    held_out: list[Path],
    page: Path,
    figures: Path,
    pilot: Pilot,
    checkpoints: Path,
    hardware: Hardware,
) -> None:
    planned = PlannedAtlas.load(plan, selection, sections, signatures)
    found = Trials(planned, pilot, held_out, hardware, checkpoints).run()
    write_json(figures, found)
    write_text(page, render(found))


def render(pilot: dict[str, Any]) -> str:
    environment = Environment(
        loader=PackageLoader("spotatlas.fitting.pilot", "."), autoescape=True, undefined=StrictUndefined
    )
    template = environment.get_template("pilot.html")
    return template.render(pilot, loose=LOOSE, tight=TIGHT, log10=math.log10)

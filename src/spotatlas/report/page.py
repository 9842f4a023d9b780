"""Write report.html from the saved results."""

from base64 import b64encode
from collections.abc import Callable
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from spotatlas.atlas.reader import AtlasFile
from spotatlas.config import Analysis, Report
from spotatlas.config.sheet import SheetColumns, by_section
from spotatlas.core.files import atomic, read_json, write_text
from spotatlas.core.messages import counted
from spotatlas.core.reading import reading_back
from spotatlas.core.stage import stage
from spotatlas.fitting.planned import PlannedAtlas
from spotatlas.plan.describe import describe
from spotatlas.qc import marked_limits
from spotatlas.qc.checks.design import check_design
from spotatlas.qc.verdicts import overall
from spotatlas.report import figures, layers
from spotatlas.report.gene_counts import GeneCounts
from spotatlas.report.links import CheckLinks, map_link, sections_of
from spotatlas.report.maps import Maps
from spotatlas.report.methods import write_methods
from spotatlas.report.nuclei import counted_sections
from spotatlas.report.overview import Overview
from spotatlas.report.privacy import folder_hider
from spotatlas.report.shares import Shares, total_cells
from spotatlas.report.statistics import statistics

ROOM = 28.5e6  # characters for the maps, the answers and the evidence. With the rest, a mail's 30 MB.


@stage
def report(
    *,
    atlas: Path,
    plan: Path,
    selection: Path,
    sections: Path,
    signatures: Path,
    qc: Path,
    answers: Path,
    spot_answers: Path,
    nuclei: list[Path],
    page: Path,
    methods: Path,
    analysis: Analysis,
    shown: Report,
    pitch_um: float | None,
    sheet: SheetColumns | None,
    files: dict[str, str],
) -> None:
    """`sheet` and `files` give the user's paths, which are kept out of the page."""
    merged, planned = AtlasFile(atlas), PlannedAtlas.load(plan, selection, sections, signatures)
    found, hide_folders = read_json(answers), folder_hider(by_section(sheet), files.values())
    judged = _with_design(read_json(qc), found["design"], hide_folders)
    with reading_back(spot_answers), np.load(spot_answers) as stored:
        by_spot = dict(stored)

    paragraph, references = write_methods(merged, planned.plan, analysis, found)
    write_text(methods, "\n\n".join([paragraph, *references]) + "\n")

    overview, templates = Overview(merged, judged, by_spot, analysis, shown), _templates()
    templates.globals |= {
        "plan": planned.plan,
        "plan_text": hide_folders(describe(planned.plan)),
        "date": merged.read("uns/mod/date"),
        "qc": judged,
        "limits": marked_limits,
        "types": merged.cell_types,
        "answers": found,
        "overview": overview,
        "nuclei": counted_sections(nuclei),
        "links": CheckLinks(list(merged.sections), merged.cell_types, bool(overview.unknown)),
        "statistics": statistics(found, merged.cell_types, analysis.false_discovery_rate),
        "false_discovery_rate": analysis.false_discovery_rate,
        "methods": paragraph,
        "references": references,
    }
    # These come first, as the maps take the room that they leave.
    parts = Markup().join(Markup(templates.get_template(name).render()) for name in ("answers.html", "evidence.html"))

    totals, groups = total_cells(merged), list(found["groups"])
    maps = Maps(
        merged,
        planned.store,
        totals,
        (Shares.of_group(by_spot, number) for number in range(len(groups))),
        GeneCounts(planned, judged["cell_types"], shown.genes),
        chain(
            layers.users_layers(merged, analysis, shown),
            layers.result_layers(merged, totals, overview.type_colours),
            layers.analysis_layers(by_spot, overview.colours, analysis),
        ),
        ROOM - len(parts.encode()),
        pitch_um,
    )
    data = overview.for_scripts(groups) | {"reconstruction": judged["reconstruction"]}
    data |= {"maps": maps.about, "hasStain": maps.has_stain}
    whole = templates.get_template("page.html").stream(parts=parts, maps=maps, data=data, modules=_modules())
    with atomic(page) as partial:
        whole.dump(str(partial), encoding="utf-8")


def _with_design(qc: dict[str, Any], design: dict[str, Any], hide_folders: Callable[[str], str]) -> dict[str, Any]:
    """The design is judged here, so that a change to it does not repeat the checks' pass over the counts."""
    return qc | overall(
        check | {key: hide_folders(check[key]) for key in ("reason", "advice")}
        for check in (*qc["checks"], asdict(check_design(design)))
    )


def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("spotatlas.report", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {"number": figures.number, "counted": counted, "loss_curve": figures.loss_curve}
    environment.globals |= {"map_link": map_link, "sections_of": sections_of}
    return environment


def _modules() -> dict[str, str]:
    """An import map that holds the scripts themselves, so that they import each other inside the one file."""
    return {
        script.name: f"data:text/javascript;base64,{b64encode(script.read_bytes()).decode()}"
        for script in sorted(Path(__file__).parent.glob("assets/js/*.js"))
    }

"""Write report.html from the saved results."""

from base64 import b64encode
from collections.abc import Callable
from dataclasses import asdict
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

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
from spotatlas.qc.verdicts import WORST_FIRST, worst
from spotatlas.report import figures
from spotatlas.report.links import CheckLinks, map_link, sections_of
from spotatlas.report.maps import Maps
from spotatlas.report.marker_counts import count_markers
from spotatlas.report.methods import write_methods
from spotatlas.report.overview import Overview
from spotatlas.report.privacy import folder_hider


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
    unexplained: Path,
    page: Path,
    methods: Path,
    analysis: Analysis,
    shown: Report,
    sheet: SheetColumns | None,
    files: dict[str, str],
) -> None:
    """`sheet` and `files` give the user's paths, which are kept out of the page."""
    with reading_back(unexplained):
        excess = np.load(unexplained)
    planned, found = PlannedAtlas.load(plan, selection, sections, signatures), read_json(answers)
    hide_folders = folder_hider(by_section(sheet), files.values())
    judged = _with_design(read_json(qc), found["design"], hide_folders)
    plan_words = hide_folders(describe(planned.plan))
    _write(AtlasFile(atlas), planned, plan_words, judged, found, excess, analysis, shown, page, methods)


def _with_design(qc: dict[str, Any], design: dict[str, Any], hide_folders: Callable[[str], str]) -> dict[str, Any]:
    """The design is judged here, so that a change to it does not repeat the checks' pass over the counts."""
    checks = [
        check | {key: hide_folders(check[key]) for key in ("reason", "advice")}
        for check in (*qc["checks"], asdict(check_design(design)))
    ]
    checks.sort(key=lambda check: WORST_FIRST.index(check["status"]))
    return qc | {
        "checks": checks,
        "status": worst(each["status"] for each in checks if each["status"] != "not_measured"),
    }


def _write(
    atlas: AtlasFile,
    planned: PlannedAtlas,
    plan_text: str,
    qc: dict[str, Any],
    answers: dict[str, Any],
    excess: np.ndarray,
    analysis: Analysis,
    shown: Report,
    page_file: Path,
    methods_file: Path,
) -> None:
    methods, references = write_methods(atlas, planned.plan, analysis, answers)
    write_text(methods_file, "\n\n".join([methods, *references]) + "\n")

    partitions: dict[str, np.ndarray] = {
        name: np.array(answers[name]) for name in ("regions", "niches") if name in answers
    }
    overview = Overview(atlas, qc, partitions, analysis, shown)
    maps = Maps(atlas, planned.store, count_markers(planned, qc["cell_types"]), partitions, excess)
    evidence = {"groups": qc["unexplained"]["groups"], "reconstruction": qc["reconstruction"]}
    rate = analysis.false_discovery_rate
    page = _template().stream(
        plan=planned.plan,
        plan_text=plan_text,
        date=atlas.read("uns/mod/date"),
        qc=qc,
        limits=marked_limits,
        types=atlas.cell_types,
        answers=answers,
        overview=overview,
        links=CheckLinks(list(atlas.sections), atlas.cell_types, qc["unexplained"]["groups"]),
        statistics=figures.statistics(answers, atlas.cell_types, rate),
        false_discovery_rate=rate,
        methods=methods,
        references=references,
        maps=maps,
        data=overview.for_scripts() | evidence | {"maps": maps.about, "hasStain": maps.has_stain},
        modules=_modules(),
    )
    with atomic(page_file) as partial:
        page.dump(str(partial), encoding="utf-8")


def _template() -> jinja2.Template:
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
    return environment.get_template("page.html")


def _modules() -> dict[str, str]:
    """An import map that holds the scripts themselves, so that they import each other inside the one file."""
    scripts = sorted(
        resources.files("spotatlas.report").joinpath("assets/js").iterdir(), key=lambda script: script.name
    )
    return {
        script.name: f"data:text/javascript;base64,{b64encode(script.read_bytes()).decode()}"
        for script in scripts
        if script.name.endswith(".js")
    }

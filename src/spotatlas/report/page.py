"""Write report.html from the saved results."""

from base64 import b64encode
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from spotatlas.atlas.reader import AtlasFile
from spotatlas.config import Analysis
from spotatlas.core.files import atomic, read_json, write_text
from spotatlas.core.messages import counted
from spotatlas.core.reading import reading_back
from spotatlas.core.stage import stage
from spotatlas.fitting.planned import PlannedAtlas
from spotatlas.qc import marked_limits
from spotatlas.report import figures
from spotatlas.report.links import CheckLinks, map_link
from spotatlas.report.maps import Maps
from spotatlas.report.marker_counts import count_markers
from spotatlas.report.methods import write_methods
from spotatlas.report.overview import Overview


@stage
def report(
    *,
    atlas: Path,
    plan: Path,
    selection: Path,
    sections: Path,
    signatures: Path,
    plan_text: Path,
    qc: Path,
    answers: Path,
    unexplained: Path,
    page: Path,
    methods: Path,
    analysis: Analysis,
) -> None:
    with reading_back(unexplained):
        excess = np.load(unexplained)
    planned = PlannedAtlas.load(plan, selection, sections, signatures)
    results = AtlasFile(atlas), planned, plan_text.read_text("utf-8"), read_json(qc), read_json(answers), excess
    _write(*results, analysis, page, methods)


def _write(
    atlas: AtlasFile,
    planned: PlannedAtlas,
    plan_text: str,
    qc: dict[str, Any],
    answers: dict[str, Any],
    excess: np.ndarray,
    analysis: Analysis,
    page_file: Path,
    methods_file: Path,
) -> None:
    methods, references = write_methods(atlas, planned.plan, analysis, answers)
    write_text(methods_file, "\n\n".join([methods, *references]) + "\n")

    partitions: dict[str, np.ndarray] = {
        name: np.array(answers[name]) for name in ("regions", "niches") if name in answers
    }
    overview = Overview(atlas, qc, partitions, analysis)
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
    environment.globals["map_link"] = map_link
    return environment.get_template("page.html")


def _modules() -> dict[str, str]:
    """An import map that holds the scripts themselves, so that they import each other inside the one file."""
    scripts = sorted(files("spotatlas.report").joinpath("assets/js").iterdir(), key=lambda script: script.name)
    return {
        script.name: f"data:text/javascript;base64,{b64encode(script.read_bytes()).decode()}"
        for script in scripts
        if script.name.endswith(".js")
    }

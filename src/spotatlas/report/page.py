"""Write report.html from the saved results."""

from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from spotatlas.analysis.composition import describe_sections, section_means
from spotatlas.analysis.design import labels
from spotatlas.atlas.reader import AtlasFile
from spotatlas.config import Analysis
from spotatlas.core.files import atomic, read_json, write_text
from spotatlas.core.messages import counted
from spotatlas.core.reading import reading_back
from spotatlas.core.stage import stage
from spotatlas.plan.schema import Plan
from spotatlas.qc import verdicts
from spotatlas.report import figures
from spotatlas.report.maps import Maps
from spotatlas.report.methods import write_methods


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
    results = AtlasFile(atlas), Plan.load(plan), plan_text.read_text("utf-8"), read_json(qc), read_json(answers), excess
    _write(*results, analysis, page, methods)


def _write(
    atlas: AtlasFile,
    plan: Plan,
    plan_text: str,
    qc: dict[str, Any],
    answers: dict[str, Any],
    excess: np.ndarray,
    analysis: Analysis,
    page_file: Path,
    methods_file: Path,
) -> None:
    regions = np.array(answers["regions"])
    maps = Maps(atlas, regions, excess)
    methods, references = write_methods(atlas, plan, analysis, answers)
    write_text(methods_file, "\n\n".join([methods, *references]) + "\n")

    rate = analysis.false_discovery_rate
    page = _template().stream(
        plan=plan,
        plan_text=plan_text,
        date=atlas.read("uns/mod/date"),
        qc=qc,
        limits=verdicts,
        types=atlas.cell_types,
        answers=answers,
        region_shares=np.bincount(regions)[1:] / len(regions),
        contrasts=figures.contrasts(answers["comparisons"], rate),
        false_discovery_rate=rate,
        methods=methods,
        references=references,
        maps=maps,
        data=_for_scripts(atlas, qc, maps, n_regions=int(regions.max())),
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
    environment.filters |= {"number": figures.number, "counted": counted, "loss_curve": figures.loss_curve}
    return environment.get_template("page.html")


def _for_scripts(atlas: AtlasFile, qc: dict[str, Any], maps: Maps, *, n_regions: int) -> dict[str, Any]:
    sheet, shares = describe_sections(atlas), section_means(atlas, "proportions").to_numpy().round(5)
    if sheet["assay"].nunique() == 1:
        sheet = sheet.drop(columns="assay")
    values = [labels(sheet[name]).fillna("not given").tolist() for name in sheet]
    sections = [
        {
            "name": section["section"],
            "assay": section["assay"],
            "outlier": section["outlier"],
            "values": [column[number] for column in values],
            "shares": shares[number].tolist(),
        }
        for number, section in enumerate(qc["sections"])
    ]
    return {
        "types": atlas.cell_types,
        "columns": list(sheet.columns),
        "sections": sections,
        "scales": maps.scales,
        "regions": n_regions,
        "groups": qc["unexplained"]["groups"],
        "reconstruction": qc["reconstruction"],
    }

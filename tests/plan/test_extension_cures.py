"""Each refusal of an extension is followed in every way that it offers, and the plan is then made."""

import shutil

import anndata as ad
import pytest

from spotatlas.cli.simulate import make_section
from spotatlas.config import parse_settings
from spotatlas.runtime.in_process import InProcessRun
from tests.inputs.builders import refusal
from tests.project import ROOT, Project

STORED = ROOT / "tests/fixtures/format_1"


def edited_key(project):
    project.configure(mapping={"detection_alpha": 200})
    return {"Delete the key": lambda: project.config["mapping"].pop("detection_alpha")}


def new_prior_in_the_sheet(project):
    project.rows[0]["cells_per_spot"] = 30
    return {"Empty those cells": lambda: project.rows[0].update(cells_per_spot=None)}


def new_section_without_some_genes(project):
    project.add_section("narrow", make_section(project.tissue, 20)[:, 2:].copy(), assay="default")
    return {"Give it an assay of its own": lambda: project.rows[-1].update(assay="panel")}


def old_section_with_other_spots(project):
    ad.read_h5ad(STORED / "old.h5ad")[5:].copy().write_h5ad("section0.h5ad")
    return {
        "Restore the files": lambda: shutil.copy(STORED / "old.h5ad", "section0.h5ad"),
        "give these sections new names": lambda: project.rows[0].update(section="trimmed"),
    }


def old_section_in_another_assay(project):
    project.rows[0]["assay"] = "panel"
    return {"Restore its assay": lambda: project.rows[0].update(assay="default")}


CURES = {
    edited_key: ["Delete the key"],
    new_prior_in_the_sheet: ["Empty those cells"],
    new_section_without_some_genes: ["Give it an assay of its own"],
    old_section_with_other_spots: ["Restore the files", "give these sections new names"],
    old_section_in_another_assay: ["Restore its assay"],
}
UNSET = "unset mapping.extend"


@pytest.mark.parametrize(("spoil", "cure"), [(spoil, cure) for spoil, own in CURES.items() for cure in (*own, UNSET)])
def test_following_the_cure_gives_a_plan(tmp_path, monkeypatch, spoil, cure):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path, n_genes=150, n_types=4).configure(mapping={"extend": str(STORED / "atlas.h5ad")})
    project.add_section("old", ad.read_h5ad(STORED / "old.h5ad"), assay="default")

    def plan():
        InProcessRun(parse_settings(project.write_sheet().config), project.results).plan()

    follow = spoil(project) | {UNSET: lambda: project.config["mapping"].pop("extend")}
    assert cure in refusal(plan)
    follow[cure]()
    plan()
    assert (project.results / "plan.txt").is_file()

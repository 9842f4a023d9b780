"""A growing atlas. tests/fixtures/format_1 is a stored run that every later release must open and extend."""

import shutil
from functools import reduce

import anndata as ad
import numpy as np
import pytest

from benchmarks.measures import correlation, proportions
from spotatlas.atlas.reader import AtlasFile
from spotatlas.cli.simulate import make_section
from spotatlas.config import parse_settings
from spotatlas.core.errors import UserError
from spotatlas.runtime.in_process import InProcessRun
from tests.project import ROOT, Project, merged

STORED = ROOT / "tests/fixtures/format_1"


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, n_genes=150, n_types=4)
    shutil.copy(STORED / "atlas.h5ad", tmp_path / "finished.h5ad")
    project.add_section("old", ad.read_h5ad(STORED / "old.h5ad"))
    project.config = {}
    return project.configure(mapping={"extend": "finished.h5ad", "device": "cpu"})


def test_the_stored_run_opens():
    finished = AtlasFile(STORED / "atlas.h5ad")

    assert len(finished.obs) == 100
    assert finished.signatures.shape == (150, 4)
    assert finished.model_of("default").priors["cells_per_spot"] == 8
    assert finished.values("cells").sum(axis=1).mean() == pytest.approx(8)


def test_another_file_is_not_taken_for_a_finished_atlas():
    with pytest.raises(UserError, match=r"old\.h5ad was not made by spotatlas"):
        AtlasFile(STORED / "old.h5ad")


@pytest.mark.slow
def test_a_new_section_leaves_the_old_estimates_bit_for_bit(project):
    project.add_section("new", 64).run()

    before, atlas = ad.read_h5ad(STORED / "atlas.h5ad"), project.atlas()
    old, new = atlas[before.obs_names], atlas[atlas.obs["section"] == "new"]
    for key in before.obsm:
        np.testing.assert_array_equal(old.obsm[key], before.obsm[key])
    assert set(new.obs["chunk"]) == {"2"}
    assert correlation(new.obsm["proportions"], proportions(project.true_abundance(new))) > 0.9
    first, second = AtlasFile(project.results / "atlas.h5ad").models
    assert (second.genes, second.priors, second.cells_factor) == (first.genes, first.priors, first.cells_factor)
    np.testing.assert_array_equal(second.sites["m_g"], first.sites["m_g"])


def test_a_key_that_is_not_set_takes_the_finished_atlass_value(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    settings = parse_settings(project.config)
    assert (settings.mapping.priors, settings.mapping.cells_per_spot) == ("cell2location", 8)
    assert settings.reference.signatures == "signatures.csv"
    same = {"mapping": {"cells_per_spot": 8.0, "priors": "Cell2location"}, "reference": {"covariates": None}}
    assert parse_settings(merged(project.config, same)) == settings
    new_assay = {"mapping": {"assays": {"HD": {"cells_per_spot": 1.5}}}}
    assert parse_settings(merged(project.config, new_assay)).mapping.of_assay("HD") == (1.5, 20)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("mapping.cells_per_spot", 99),
        ("mapping.detection_alpha", 200),
        ("mapping.priors", "tuned"),
        ("mapping.assays.default.cells_per_spot", 3),
        ("reference.path", "other.h5ad"),
        ("reference.signatures", "other.csv"),
        ("reference.exclude_types", ["Type 01"]),
        ("reference.rename_types", {"Type 01": "B"}),
        ("genes.cell_count_cutoff", 50),
        ("genes.exclude", ["GENE1"]),
    ],
)
def test_an_edit_that_an_extension_cannot_follow_is_refused_by_name(project, monkeypatch, key, value):
    monkeypatch.chdir(project.folder)
    edit = reduce(lambda inner, name: {name: inner}, reversed(key.split(".")), value)
    with pytest.raises(UserError, match=rf"^config/config.yaml: {key} is .*Delete the key"):
        parse_settings(merged(project.config, edit))


@pytest.mark.parametrize("column", ["detection_alpha", "cells_per_spot"])
def test_so_is_a_new_prior_for_an_old_section_in_the_sheet(project, monkeypatch, column):
    monkeypatch.chdir(project.folder)
    project.add_section("new", 20, **{column: 30}).rows[0]["detection_alpha"] = 20
    InProcessRun(parse_settings(project.write_sheet().config), project.results).plan()
    project.rows[0][column] = 30
    with pytest.raises(UserError, match=f"gives 'old' another {column} than finished.h5ad"):
        InProcessRun(parse_settings(project.write_sheet().config), project.results).plan()


def test_new_counts_of_an_old_section_do_not_pass_unnoticed(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    run, section = InProcessRun(parse_settings(project.config), project.results), ad.read_h5ad("section0.h5ad")
    for factor in (1, 2):
        section.X *= factor
        section.write_h5ad("section0.h5ad")
        run.plan()
        assert ("the counts of 'old' have changed" in (project.results / "plan.txt").read_text()) == (factor == 2)


@pytest.mark.slow
def test_a_new_section_without_the_atlass_genes_is_refused(project):
    project.add_section("narrow", make_section(project.tissue, 20)[:, 2:].copy())
    assert "section 'narrow' lacks 2 of the 150 genes of that atlas ('GENE0', 'GENE1')" in project.run(
        "plan", fails=True
    )

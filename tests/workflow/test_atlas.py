"""One run with two assays and awkward names, what its atlas holds, and what each later edit repeats."""

import numpy as np
import pandas as pd
import pytest

from spotatlas.cli.simulate import make_section
from spotatlas.inputs.tables.signature_table import write_signatures
from tests.project import Project, trained

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("atlas")]
TYPES = ["L2/3 IT", "L2_3 IT", "γδ T", "=1+1", "B"]


@pytest.fixture(scope="module", params=["cell2location", "tuned"])
def project(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("a project (1)")).configure(mapping={"priors": request.param})
    project.tissue.signatures.columns = TYPES
    project.use_reference(batch="batch")
    with_empty_spot = make_section(project.tissue, 60, seed=9)
    with_empty_spot.X = with_empty_spot.X.multiply(np.arange(60)[:, None] != 3).tocsr()
    with_empty_spot.obs["layer"] = np.tile(["inner", "outer"], 30)
    project.add_section("007", with_empty_spot, assay="frozen", donor="D1", cells_per_spot=20)
    project.add_section("S/1", make_section(project.tissue, 40, seed=8)[:, 50:].copy(), assay="FFPE", donor="D1")
    project.add_section("S10", 50, assay="frozen", donor="D2", detection_alpha=5000)
    project.configure(mapping={"max_steps": 150, "assays": {"FFPE": {"cells_per_spot": 3}}}, output={"counts": True})
    project.run()
    return project


def test_every_kept_spot_is_there_once_with_its_columns(project):
    obs = project.atlas().obs

    assert obs.groupby("section", observed=True).size().to_dict() == {"007": 59, "S/1": 40, "S10": 50}
    assert obs.index.is_unique
    assert obs.groupby("section", observed=True)["donor"].first().tolist() == ["D1", "D1", "D2"]
    assert obs.groupby("assay", observed=True)["chunk"].unique().map(list).to_dict() == {"frozen": ["1"], "FFPE": ["2"]}
    assert obs.loc["007_spot000005", "layer"] == "outer"
    dropped = pd.read_csv(project.results / "dropped_spots.csv", dtype=str)
    assert dropped[["section", "barcode"]].to_numpy().tolist() == [["007", "spot000003"]]
    assert (project.results / "report.html").stat().st_size > 0


def test_estimates_have_cell2locations_names(project):
    atlas = project.atlas()
    keys = list(atlas.uns["mod"]["factor_names"])
    tables = {summary: atlas.obsm[f"{summary}_cell_abundance_w_sf"] for summary in ("means", "q05", "q50", "q95")}

    assert list(atlas.uns["spotatlas"]["cell_types"]) == sorted(TYPES)
    assert keys == ["=1+1", "B", "L2_3 IT_", "L2_3 IT", "γδ T"]
    assert list(tables["q05"]) == [f"q05cell_abundance_w_sf_{key}" for key in keys]
    low, middle, high = (tables[key].to_numpy() for key in ("q05", "q50", "q95"))
    assert ((low <= middle) & (middle <= high) & (low < high)).all()
    assert ((low < middle) & (middle < high)).all() or project.config["mapping"]["priors"] == "tuned"
    means = tables["means"].to_numpy()
    np.testing.assert_allclose(atlas.obsm["proportions"], means / means.sum(1, keepdims=True), rtol=1e-5)
    assert atlas.uns["spotatlas"]["format_version"] == 1
    assert atlas.uns["spotatlas"]["config"]["mapping"]["max_steps"] == 150


def test_cells_follow_the_section_then_the_assay_then_the_config(project):
    atlas = project.atlas()
    totals = atlas.obsm["cells"].sum(axis=1).groupby(atlas.obs["section"], observed=True).mean()
    assert totals.to_dict() == pytest.approx({"007": 20, "S/1": 3, "S10": 8}, rel=1e-4)


def test_a_sections_own_detection_alpha_reaches_the_model(project):
    obs = project.atlas().obs
    spread = np.log(obs["detection"]).groupby(obs["section"], observed=True).std()
    assert spread["S10"] < spread["007"] / 4


def test_counts_are_the_inputs_over_each_assays_own_genes(project):
    atlas = project.atlas()
    original = make_section(project.tissue, 40, seed=8)
    measured = atlas.var_names[atlas.var["in_FFPE"]]

    assert (atlas[atlas.obs["section"] == "S/1", measured].X != original[:, measured].X).nnz == 0
    assert not set(measured) & set(original.var_names[:50])
    assert len(measured) < atlas.var["in_frozen"].sum() == project.json("plan.json")["n_genes"]
    np.testing.assert_array_equal(atlas.X.sum(1).A1, atlas.obs["mapped_counts"])


def test_descriptive_columns_and_site_settings_train_nothing(project, tmp_path):
    project = project.copy(tmp_path)
    project.configure(cluster={"account": "lab", "max_minutes": 30}, mapping={"device": "auto"})
    assert project.due() == set()

    project.rows[0] |= {"donor": "D9", "cells_per_spot": 10}
    console = project.write_sheet().configure(output={"counts": False}).run("atlas")
    assert "rule merge" in console
    assert "rule fit_" not in console
    assert project.atlas().obs["donor"].iloc[0] == "D9"
    assert project.atlas().X is None


@pytest.mark.parametrize("project", ["cell2location"], indirect=True)
def test_a_changed_prior_refits_only_the_chunks_that_it_touches(project, tmp_path):
    project = project.copy(tmp_path)
    assert trained(project.configure(mapping={"cells_per_spot": 9}).run("atlas")) == {"fit_chunk"}
    assert "fit_chunk/2" not in project.console()

    project.configure(mapping={"cells_per_spot": 8}).rows[1]["detection_alpha"] = 200
    project.write_sheet().run("atlas")
    assert "reusing" in project.log("fit_chunk/1")
    assert "logs/fit_chunk/2.log" in project.console()
    assert "Step 150 of 150" in project.log("fit_chunk/2")


def test_a_new_plan_repeats_no_training_and_keeps_the_detected_memory(project, tmp_path):
    project = project.copy(tmp_path)
    (project.results / "work/memory.json").write_text('{"cpu": 7.5}')

    console = project.configure(spots={"min_counts": 2}).run("atlas")

    assert project.json("plan.json")["memory_gb"] == 7.5
    assert not trained(console)


def test_a_broken_input_leaves_the_results_alone(project, tmp_path):
    project = project.copy(tmp_path)
    before = (project.results / "atlas.h5ad").read_bytes()
    (tmp_path / "section0.h5ad").write_bytes((tmp_path / "section0.h5ad").read_bytes()[:5000])
    (tmp_path / "section2.h5ad").unlink()

    console = project.run(fails=True)

    assert "section0.h5ad is truncated" in console
    assert "section2.h5ad does not exist" in console
    assert "Traceback" not in console
    assert (project.results / "atlas.h5ad").read_bytes() == before


def test_the_signatures_can_be_given_back(project, tmp_path):
    project = project.copy(tmp_path)
    genes = project.json("plan.json")["n_genes"]
    write_signatures(pd.read_csv(project.results / "signatures.csv", index_col=0), tmp_path / "mine.csv")

    console = project.configure(reference={"signatures": "mine.csv"}).run("plan")

    assert "149 spots in 3 sections, and 5 cell types from mine.csv" in console
    assert f"Assay 'frozen': 2 sections, {genes} genes, 1 chunk." in console

import anndata as ad
import numpy as np
import pandas as pd
import pytest

from benchmarks import runs, scenarios
from spotatlas.analysis.loupe import loupe_names
from spotatlas.cli.simulate import make_section, make_tissue
from tests.project import Project


def test_spot_tables_match_the_atlas_and_sum_to_the_summary(tmp_path):
    tissue, sections, _ = scenarios.simulation()
    columns = {"age/years": [50, 60, 70], "cells": ["few", "some", "many"]}
    results = runs.finish(scenarios.untrained(tmp_path, tissue, sections, columns=columns))
    atlas = ad.read_h5ad(results / "atlas.h5ad")
    tables = {path.stem: pd.read_csv(path) for path in results.glob("tables/*.csv")}
    for name in ("proportions", "cells"):
        assert list(tables[name]) == ["section", "barcode", *tissue.signatures]
        np.testing.assert_array_equal(tables[name].iloc[:, :2], atlas.obs[["section", "barcode"]])
        np.testing.assert_allclose(tables[name].iloc[:, 2:], atlas.obsm[name], rtol=1e-6)

    summary = tables["section_summary"].set_index(["section", "cell_type"])
    sums = tables["cells"].drop(columns="barcode").groupby("section").sum().stack()
    np.testing.assert_allclose(summary["cells"], sums, rtol=1e-5)
    np.testing.assert_allclose(summary.groupby("section")["proportion"].sum(), 1, rtol=1e-5)
    assert tuple(summary.loc[("S2", "Type 03"), ["age/years", "sheet_cells", "n_spots"]]) == (60, "some", 100)

    loupe, own = pd.read_csv(results / "tables/loupe/S2.csv"), tables["regions"].query("section == 'S2'")
    assert list(loupe["Barcode"]) == list(sections["S2"].obs_names)
    assert list(loupe["Region"]) == [f"Region {number}" for number in own["region"]]


def test_in_one_file_the_conditions_are_the_columns_that_are_constant_within_a_section(tmp_path):
    tissue = make_tissue(600, 3)
    sections = {f"S{i}": make_section(tissue, 20, seed=i) for i in range(4)}
    whole = ad.concat(sections, label="section", index_unique="-")
    whole.obs["diet"] = np.repeat(["lean", "fat"], 40)
    whole.obs["layer"] = np.tile(["inner", "outer"], 40)
    whole.obs["is_treated"] = np.repeat([True, False, True, False], 20)
    whole.obs["pig"] = whole.obs["section"]
    whole.write_h5ad(tmp_path / "all.h5ad")
    runs.plan(
        tmp_path,
        tmp_path / "all.h5ad",
        tissue.signatures,
        mapping={"priors": "cell2location"},
        analysis={"donor": "pig", "compare": ["diet", "is_treated"]},
    )
    truth = {name: section.obsm["truth"].add_suffix(f"-{name}", axis=0) for name, section in sections.items()}
    results = runs.finish(runs.fill_in(tmp_path, truth, pd.Series(tissue.platform, tissue.signatures.index)))
    comparisons = pd.read_csv(results / "tables/comparisons.csv")
    assert set(comparisons["column"]) == {"diet", "is_treated"}
    assert comparisons["p_adjusted"].notna().all()


def test_loupe_files_keep_plain_names_and_never_leave_their_folder():
    names = loupe_names(["V1_a.2", "../up", "a/b", "S1", "s1", "NUL", ".", "=1+1"])
    assert names[0] == "V1_a.2.csv"
    assert all(name.startswith("section-") and "/" not in name for name in names[1:])
    assert len({name.lower() for name in names}) == len(names)


@pytest.mark.slow
def test_an_analysis_option_repeats_only_the_tables_and_the_report(tmp_path):
    project = Project(tmp_path).configure(
        mapping={"max_steps": 10}, analysis={"compare": "condition", "donor": "section"}
    )
    for number, condition in enumerate("abab"):
        project.add_section(f"S{number}", 9, condition=condition)
    project.run("all")
    assert project.json("qc.json")["checks"][0]["name"] == "convergence"
    assert len(pd.read_csv(project.results / "tables/comparisons.csv")) == 5
    assert project.configure(analysis={"controls": "b"}).due("all") == {"describe_plan", "analyse", "report", "all"}

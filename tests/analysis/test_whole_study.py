"""A study with everything planted, from its files to the report."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

from benchmarks import runs
from benchmarks.studies import Layout, Study
from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.errors import UserError

STUDY = Study(0, Layout(5, 5), n_types=5, n_genes=500, side=12, type_folds=(1, 1, 1, 4), n_raised=10)
FILLED = STUDY.levels.index.drop(STUDY.raised)[-40:]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, sections = tmp_path_factory.mktemp("study"), STUDY.sections()
    for section in sections.values():
        is_rich = section.obsm["truth"]["Type 02"] > 0.3 * section.obsm["truth"].sum(axis=1)
        section.obs["Pathologist"] = np.where(is_rich, "tumour", ["stroma", "Stroma", "unlabelled", "NA"] * 36)
    del sections["S0"].obs["Pathologist"]
    sections["S2"].obs.columns = ["PATHOLOGIST"]
    for name in ("S5", "S6", "S7", "S8", "S9"):  # the treated had another panel, and an outer join hid that
        sections[name].X = sparse.csr_matrix(sections[name].X.toarray() * ~STUDY.levels.index.isin(FILLED))
    sections["S1"] = sections["S1"][::-1, :0:-1].copy()  # in another order, and without GENE0
    signatures, analysis = STUDY.tissue.signatures.drop([*STUDY.raised[:4], *FILLED[:20]]), {"within": "pathologist"}
    sheet = runs.write_sheet(folder, sections.items(), **STUDY.sheet[["donor", "condition"]].to_dict("list"))
    runs.plan(folder, sheet, signatures, mapping={"priors": "cell2location"}, analysis=analysis)
    truth = {name: section.obsm["truth"] for name, section in sections.items()}
    return runs.finish(runs.fill_in(folder, truth, pd.Series(STUDY.tissue.platform, STUDY.levels.index)))


def table(results, name):
    return pd.read_csv(results / f"tables/{name}.csv")


def test_the_plan_and_the_report_give_the_design_and_what_was_guessed(results):
    for name in ("plan.txt", "report.html"):
        text = (results / name).read_text()
        assert "5 against 5 replicates, unpaired" in text
        assert "guessed to be unpaired" in text


def test_genes_are_found_also_where_they_were_not_fitted_and_a_missing_gene_is_not_a_zero(results):
    found = table(results, "differential_expression").query("p_adjusted < 0.05")
    own = set(found.query("cell_type == 'Type 01'")["gene"])
    assert own <= set(STUDY.raised)
    assert len(own & set(STUDY.raised[:4])) >= 2
    assert set(table(results, "genes_not_tested").set_index("gene").loc["GENE0", STUDY.types]) == {"not measured"}
    page = (results / "report.html").read_text()
    assert page.count('data-plot="volcano"') == 5
    assert f"<td>{found.nsmallest(1, 'p_value')['gene'].item()}</td>" in page


def test_genes_that_were_filled_with_zeros_are_not_tested_whether_the_reference_has_them_or_not(results):
    assert set(table(results, "differential_expression")["gene"]).isdisjoint(FILLED)
    reasons = table(results, "genes_not_tested").set_index("gene")["Type 01"]
    others = reasons.index[reasons == "not measured"].symmetric_difference(["GENE0", *FILLED])
    assert (STUDY.levels.mean(axis=1).rank(pct=True)[others] < 0.05).all()  # so rare that a section missed them


def test_each_label_has_its_composition_and_its_markers(results):
    by_label = table(results, "by_annotation").set_index(["label", "cell_type"])
    assert list(by_label.index.levels[0]) == ["stroma", "tumour"]
    headers = AtlasFile(results / "atlas.h5ad").obs[["Pathologist", "PATHOLOGIST"]].to_numpy(object)
    label = pd.Series(np.where(pd.isna(headers[:, 0]), headers[:, 1], headers[:, 0])).str.lower()
    shares, is_given = table(results, "proportions")["Type 03"], label.isin(["stroma", "tumour"])
    row = by_label.loc[("tumour", "Type 03")]
    assert row["proportion"] == pytest.approx(shares[label == "tumour"].mean(), rel=1e-4)
    assert row["auc"] == pytest.approx(roc_auc_score(label[is_given] == "tumour", shares[is_given]), rel=1e-4)
    assert by_label.loc[("tumour", "Type 02"), "auc"] > 0.99


def test_the_type_that_changed_is_found_overall_and_within_a_label(results):
    assert list(table(results, "comparisons").query("p_adjusted < 0.05")["cell_type"]) == ["Type 04"]
    within = table(results, "comparisons_within").query("label == 'stroma'")
    assert list(within.query("p_adjusted < 0.05")["cell_type"]) == ["Type 04"]
    assert set(within["n_control"]) == {4}


def test_the_methods_name_each_test(results):
    methods = (results / "methods.txt").read_text()
    assert re.search("shifts of its map.*types that did not change.*label of pathologist.*C-SIDE.*Hochberg", methods)


@pytest.mark.parametrize(
    ("within", "message"),
    [
        ("layr", "not an obs column of any section. Did you mean 'layer'"),
        ("depth", "64 different"),
        ("region", "the column 'region' of the sample sheet"),
    ],
)
def test_a_wrong_column_of_labels_stops_the_plan(tmp_path, within, message):
    study = Study(0, side=8)
    section = study.sections()["S0"]
    section.obs = section.obs.assign(layer="inner", depth=np.arange(64) / 7, region=["core", "rim"] * 32)
    sheet = runs.write_sheet(tmp_path, [("S", section)], region="cortex")
    with pytest.raises(UserError, match=message):
        runs.plan(tmp_path, sheet, study.levels, analysis={"within": within})

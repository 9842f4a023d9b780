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
    signatures = STUDY.tissue.signatures.drop([*STUDY.raised[:4], *FILLED[:20]])
    analysis = {"compare": "condition", "donor": "donor", "within": "pathologist", "distance_to": "Tumour"}
    analysis["groups"] = {"Pair": ["Type 01", "type 05"]}
    sheet = runs.write_sheet(folder, sections.items(), **STUDY.sheet[["donor", "condition"]].to_dict("list"))
    runs.plan(
        folder, sheet, signatures, mapping={"priors": "cell2location"}, analysis=analysis, spots={"pitch_um": 100}
    )
    truth = {name: section.obsm["truth"] for name, section in sections.items()}
    return runs.finish(runs.fill_in(folder, truth, pd.Series(STUDY.tissue.platform, STUDY.levels.index)))


def page(results):
    return (results / "report.html").read_text()


def table(results, name):
    return pd.read_csv(results / f"tables/{name}.csv")


def test_the_plan_and_the_report_give_the_design(results):
    for name in ("plan.txt", "report.html"):
        text = (results / name).read_text()
        assert "5 against 5 replicates, unpaired" in text


def test_genes_are_found_also_where_they_were_not_fitted_and_a_missing_gene_is_not_a_zero(results):
    found = table(results, "differential_expression").query("p_adjusted < 0.05")
    own = set(found.query("cell_type == 'Type 01'")["gene"])
    assert own <= set(STUDY.raised)
    assert len(own & set(STUDY.raised[:4])) >= 2
    assert set(table(results, "genes_not_tested").set_index("gene").loc["GENE0", STUDY.types]) == {"not measured"}
    assert page(results).count('data-plot="volcano"') == 5
    assert f"<td>{found.nsmallest(1, 'p_value')['gene'].item()}</td>" in page(results)


def test_genes_that_were_filled_with_zeros_are_not_tested_whether_the_reference_has_them_or_not(results):
    assert set(table(results, "differential_expression")["gene"]).isdisjoint(FILLED)
    reasons = table(results, "genes_not_tested").set_index("gene")["Type 01"]
    assert set(reasons.index[reasons == "no count in a group"]) == set(FILLED[reasons[FILLED] != "too few counts"])
    assert f"No count at all in one group:</b> {reasons.index[reasons == 'no count in a group'][0]}" in page(results)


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


def test_labels_are_compared_within_donors(results):
    row = table(results, "label_comparisons").set_index("cell_type").loc["Type 02"]
    obs, shares = AtlasFile(results / "atlas.h5ad").obs, table(results, "proportions")["Type 02"].to_numpy()
    label = obs["Pathologist"].astype(object).fillna(obs["PATHOLOGIST"].astype(object)).str.lower()
    groups = pd.Series(shares, obs.index).groupby([label, obs["donor"]], observed=True)
    means = groups.mean()[groups.size() >= 5]
    change = (means[row["label"]] - means[row["other_label"]]).dropna()
    assert (row["difference"], row["n_donors"]) == (pytest.approx(change.mean(), rel=1e-4), len(change))
    assert row["p_adjusted"] < 0.05
    assert page(results).count('data-plot="label-comparison"') == 1


def test_the_type_that_makes_an_area_is_richest_inside_it(results):
    bands = table(results, "by_distance").query("cell_type == 'Type 02'").set_index("distance_um")
    assert bands.loc[-50, "ci_low"] > 0.3 > bands.loc[50, "ci_high"]
    distances = np.load(results / "work/spot_answers.npz")["distance_um"]
    assert np.isnan(distances[:144]).all()  # S0 has no labels
    assert np.nanmin(np.abs(distances)) == pytest.approx(50)


def test_a_group_has_its_share_interval_and_tests(results):
    sums, pair = table(results, "proportions")[["Type 01", "Type 05"]].sum(axis=1), table(results, "group_proportions")
    np.testing.assert_allclose(pair["Pair"], sums, atol=1e-5)
    assert ((pair["Pair low"] < pair["Pair"]) & (pair["Pair"] < pair["Pair high"])).all()
    for name in ("comparisons", "label_comparisons", "distance_trends"):
        assert table(results, name).query("cell_type == 'Pair'")["p_value"].notna().any()


def test_the_page_says_what_finding_nothing_is_worth(results):
    text = " ".join(page(results).split())
    assert re.search(r"5 against 5 replicates. A typical gene would have to change about [\d.]+-fold", text)
    assert re.search(r"10 donors. A typical pair would have to be enriched about [\d.]+-fold", text)


def test_the_methods_name_each_test(results):
    methods = (results / "methods.txt").read_text()
    steps = "AUC", "edge of tumour", "shifts of its map", "Labels were compared", "slopes", "label of pathologist"
    assert re.search(".*".join([*steps, "C-SIDE", "pair of neighbours was compared", "thinned", "Hochberg"]), methods)


@pytest.mark.parametrize(
    ("analysis", "message"),
    [
        ({"within": "layr"}, "not an obs column of any section. Did you mean 'layer'"),
        ({"within": "depth"}, "64 different"),
        ({"within": "region"}, "the column 'region' of the sample sheet"),
        ({"within": "layer", "distance_to": "iner"}, "distance_to names 'iner'.*Did you mean 'inner'"),
        ({"distance_to": "Type 01"}, "needs a scale.*spots.pitch_um"),
        ({"groups": {"G": ["Type 01", "Tpye 02"]}}, "'G' of analysis.groups names 'Tpye 02'.*Did you mean 'Type 02'"),
        ({"groups": {"Type 01": ["Type 01", "Type 02"]}}, "needs a name that no cell type has"),
    ],
)
def test_a_wrong_label_area_or_group_stops_the_plan(tmp_path, analysis, message):
    study = Study(0, side=8)
    section = study.sections()["S0"]
    section.obs = section.obs.assign(layer="inner", depth=np.arange(64) / 7, region=["core", "rim"] * 32)
    sheet = runs.write_sheet(tmp_path, [("S", section)], region="cortex")
    with pytest.raises(UserError, match=message):
        runs.plan(tmp_path, sheet, study.levels, analysis=analysis)


def test_niches_may_be_the_labels_but_get_no_p_value_and_no_donor_is_guessed(tmp_path):
    study = Study(0, Layout(2, 2), n_types=4, side=12)
    sections, columns = study.sections(), study.sheet[["donor", "condition"]].to_dict("list")
    analysis = {"compare": "condition", "within": "niches", "distance_to": "1"}
    sheet = runs.write_sheet(tmp_path, sections.items(), **columns)
    runs.plan(tmp_path, sheet, study.tissue.signatures, analysis=analysis, spots={"pitch_um": 100})
    truth = {name: section.obsm["truth"] for name, section in sections.items()}
    results = runs.finish(runs.fill_in(tmp_path, truth, pd.Series(study.tissue.platform, study.levels.index)))
    for name in ("comparisons", "comparisons_within", "label_comparisons", "distance_trends"):
        assert table(results, name)["cell_type"].notna().any()
        assert table(results, name)["p_value"].isna().all()
    assert "clustered on" in table(results, "label_comparisons")["note"][0]
    assert "  donor: COLUMN" in (results / "plan.txt").read_text()
    assert "Nothing was tested between conditions" in page(results)

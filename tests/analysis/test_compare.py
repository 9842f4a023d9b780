import numpy as np
import pandas as pd
import pytest

from benchmarks.studies import LAYOUTS, Study, areas_of
from spotatlas.analysis import compare as composition
from spotatlas.analysis.design import read_design
from spotatlas.analysis.populations import Populations
from spotatlas.config.analysis import Analysis

TYPES = [f"T{i}" for i in range(10)]


def compare(proportions, sheet, populations=None, **settings):
    analysis = Analysis(**{"compare": "state", "donor": "patient"} | settings)
    return composition.compare(areas_of(proportions, populations), read_design(analysis, sheet))


def study(seed, *, fold=1.0, n_donors=12, sections_each=3, is_paired=False):
    """Donors differ more than one donor's sections do. `fold` multiplies the cells of T0 in the diseased."""
    rng = np.random.default_rng(seed)
    donor = np.repeat(np.arange(n_donors), sections_each)
    is_diseased = (np.arange(len(donor)) if is_paired else donor) % 2 == 1
    cells = np.exp(rng.normal(0, 0.2, (n_donors, 10))[donor] + rng.normal(0, 0.1, (len(donor), 10)))
    cells *= np.linspace(0.3, 2, 10)
    cells[is_diseased, 0] *= fold
    names = pd.Index([f"S{i}" for i in range(len(donor))])
    sheet = pd.DataFrame({"assay": "x", "state": np.where(is_diseased, "ill", "well"), "patient": donor}, names)
    return pd.DataFrame(cells / cells.sum(axis=1, keepdims=True), names, TYPES), sheet


@pytest.mark.parametrize(("is_paired", "test"), [(False, "Welch's t"), (True, "paired t")])
def test_a_planted_twofold_difference_is_found(is_paired, test):
    table = compare(*study(0, fold=2, is_paired=is_paired), paired=is_paired).set_index("cell_type")
    found = table.loc["T0"]
    assert found["p_adjusted"] < 0.05
    assert table["p_value"].idxmin() == table["log2_fold_change"].abs().idxmax() == "T0"
    assert tuple(found[["condition", "control", "unit", "test"]]) == ("ill", "well", "patient", test)
    assert found["ci_low"] < 1 < found["ci_high"]


@pytest.mark.parametrize("name", LAYOUTS)
def test_p_values_are_not_too_small_where_nothing_differs(name):
    """Many types stand in for many studies."""
    study = Study(0, LAYOUTS[name], n_types=400, n_genes=1, side=2)
    shares = pd.DataFrame((study.cells / study.cells.sum(axis=2, keepdims=True)).mean(axis=1), study.sheet.index)
    p_values = composition.compare(areas_of(shares), study.design)["p_value"]
    assert 0.01 < (p_values < 0.05).mean() < 0.08
    assert (p_values < 0.005).mean() < 0.015


@pytest.mark.parametrize("n_changed", [1, 3])
def test_types_that_triple_are_found_and_those_that_they_crowd_out_are_not(n_changed):
    tables = []
    for seed in range(10):
        proportions, sheet = study(seed)
        proportions.loc[sheet["state"] == "ill", TYPES[-n_changed:]] *= 3
        tables.append(compare(proportions.div(proportions.sum(axis=1), axis=0), sheet))
    table = pd.concat(tables)
    is_changed, is_found = table["cell_type"].isin(TYPES[-n_changed:]), table["p_adjusted"] < 0.05
    assert is_found[is_changed].mean() >= 0.9
    assert is_found[~is_changed].mean() <= 0.05
    assert table["log2_fold_change"][~is_changed].mean() < -0.3
    assert table["log2_relative_change"][is_changed].mean() == pytest.approx(np.log2(3), abs=0.1)


def test_a_type_at_the_priors_floor_does_not_rise_when_the_others_are_crowded_out():
    proportions, sheet = study(0, fold=40)
    proportions["absent"] = np.random.default_rng(0).normal(5e-4, 1e-5, len(sheet))
    assert list(compare(proportions, sheet).query("p_adjusted < 0.05")["cell_type"]) == ["T0"]


def test_the_fold_is_the_ratio_of_the_shares_beside_it():
    proportions, sheet = study(0, sections_each=1)
    proportions["T0"] = np.where(sheet["state"] == "ill", 0.01, 0.02) + 0.3 * (sheet.index == "S1")
    row = compare(proportions, sheet).iloc[0]
    assert (row["proportion_condition"], row["proportion_control"]) == pytest.approx((0.06, 0.02))
    assert row["ci_low"] < row["log2_fold_change"] == pytest.approx(np.log2(3))


def test_a_covariate_explains_a_difference_away_and_is_itself_a_trend():
    proportions, sheet = study(0, n_donors=24, sections_each=1)
    sheet["age"] = 40 + 20 * (sheet["state"] == "ill") + sheet["patient"]
    proportions["T0"] *= 2 ** (sheet["age"] / 20)
    plain, adjusted, trend = (
        compare(proportions, sheet, **settings).iloc[0] for settings in ({}, {"covariates": "age"}, {"compare": "age"})
    )
    assert max(plain["p_adjusted"], trend["p_adjusted"]) < 0.05 < adjusted["p_value"]
    assert trend["relative_low"] < 43 / 20 < trend["relative_high"]


def test_the_ends_of_a_trend_are_shares_that_sum_to_one():
    proportions, sheet = study(0, sections_each=1)
    proportions["T0"] *= 2.5 ** sheet["patient"]
    shares = proportions.div(proportions.sum(axis=1), axis=0)
    table = compare(shares, sheet.assign(age=sheet["patient"]), compare="age")
    ends = table[["proportion_control", "proportion_condition"]]
    assert list(ends.sum()) == pytest.approx([1, 1])
    assert list(ends.iloc[0]) == pytest.approx(list(shares["T0"].iloc[[0, -1]]), abs=0.03)


def test_a_study_too_small_to_find_anything_says_so():
    assert "too small" in compare(*study(0, n_donors=4))["note"][0]
    assert compare(*study(0))["note"].isna().all()


def test_more_sections_of_the_same_donors_add_no_certainty():
    proportions, sheet = study(0, fold=1.3)
    doubled = (pd.concat([table, table.add_suffix("b", axis=0)]) for table in (proportions, sheet))
    pd.testing.assert_frame_equal(compare(*doubled), compare(proportions, sheet))


def test_without_replicates_there_is_a_refusal_and_no_p_value():
    table = compare(*study(0, fold=2, n_donors=2, sections_each=5))
    assert len(table) == 1
    assert table["p_value"].isna().all()
    assert "no replicates" in table["note"][0]


def test_sections_are_the_replicates_only_if_that_is_declared():
    proportions, sheet = study(0, fold=2)
    asked, undeclared = (compare(proportions, sheet, donor=donor) for donor in ("section", None))
    assert set(zip(asked["unit"], asked["n_control"], strict=True)) == {("section", 18)}
    assert asked["p_value"].notna().all()
    assert undeclared[["p_value", "p_adjusted", "ci_low", "relative_low"]].isna().all(axis=None)
    pd.testing.assert_series_equal(undeclared["proportion_condition"], asked["proportion_condition"])


def test_a_group_is_tested_as_the_sum_of_its_types():
    """Two types are taken for each other, to another degree in every section."""
    proportions, sheet = study(0, fold=2)
    part = np.random.default_rng(0).beta(0.1, 0.1, 12)[sheet["patient"]]
    proportions = proportions.assign(twin=proportions["T0"] * part, T0=proportions["T0"] * (1 - part))
    populations = Populations.read(list(proportions), {"both": ["t0", "twin"]})
    shares = populations.shares(proportions.to_numpy(), np.empty((len(sheet), 0)))
    table = compare(pd.DataFrame(shares, sheet.index), sheet, populations).set_index("cell_type")
    sums = table.loc[["T0", "twin"], "proportion_condition"].sum()
    assert table.loc["both", ["kind", "proportion_condition"]].tolist() == ["group", pytest.approx(sums)]
    assert table.loc["both", "log2_fold_change"] == pytest.approx(1, abs=0.3)


def test_an_unknown_population_is_compared_as_the_types_are():
    proportions, sheet = study(0, fold=3)
    known = proportions[TYPES[1:]].div(1 - proportions["T0"], axis=0)
    table = compare(known.assign(unknown_1=proportions["T0"]), sheet, Populations(TYPES[1:], {}, ["unknown_1"]))
    (found,) = table.query("p_adjusted < 0.05").itertuples()
    assert (found.cell_type, found.kind) == ("unknown_1", "unknown")
    assert found.relative_low < np.log2(3) < found.relative_high


def test_assays_are_never_compared_with_each_other():
    proportions, sheet = study(0, fold=2)
    assert compare(proportions, sheet.assign(assay=sheet["state"]))["p_value"].isna().all()


def test_the_control_can_be_chosen():
    usual, turned = (compare(*study(0, fold=2), controls=names) for names in ([], ["ill"]))
    np.testing.assert_allclose(turned["log2_fold_change"], -usual["log2_fold_change"])


def test_a_donor_on_both_sides_needs_the_pairing_declared():
    proportions, sheet = study(0)
    sheet.loc["S0", "state"] = "ill"
    assert compare(proportions, sheet)["p_value"].isna().all()
    row = compare(proportions, sheet, controls=["well"], paired=False).iloc[0]
    assert (row["n_condition"], row["n_control"], row["test"]) == (7, 6, "Welch's t")


def test_a_section_without_its_donor_stops_the_test():
    proportions, sheet = study(0)
    sheet["patient"] = sheet["patient"].drop("S4")
    assert list(compare(proportions, sheet)["note"]) == ["Not tested: section 'S4' has no patient. Fill it in."]

"""Labels against each other, distance from an edge, and a group's interval."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.studies import Layout, Study, hexagonal_grid
from spotatlas.analysis.areas import Areas
from spotatlas.analysis.by_distance import by_distance
from spotatlas.analysis.design import read_design
from spotatlas.analysis.group_intervals import sum_interval
from spotatlas.analysis.label_comparisons import compare_labels
from spotatlas.analysis.label_markers import describe_labels
from spotatlas.analysis.spatial.distance import edge_distances, labelled_area, rich_area
from spotatlas.config import Analysis

STUDY = Study(0, n_types=8, side=14, has_labels=True)


def found(table):
    return table.query("p_adjusted < 0.05")


def test_where_labels_differ_only_by_chance_few_studies_report_anything():
    tables = [table for each in STUDY.repeated(8) for table in (each.label_comparisons(), each.distance_trends())]
    assert all(table["p_value"].notna().any() for table in tables)
    assert sum(len(found(table)) > 0 for table in tables) <= 2


def test_a_type_that_fills_the_tumour_is_found_and_those_that_it_crowds_out_are_not():
    table = replace(STUDY, tumour_fold=6).label_comparisons()
    assert set(found(table)["cell_type"]) == {"Type 01"}
    assert (found(table)[["label", "other_label"]] == "tumour").any(axis=1).tolist() == [True, True]
    crowded = table.query("(label == 'tumour' or other_label == 'tumour') and cell_type != 'Type 01'")
    assert (crowded["ci_low"] * crowded["ci_high"] > 0).mean() > 0.5


def test_a_patchy_type_is_not_missed_in_a_small_label_for_its_smallness():
    study = Study(0, Layout(30, 30), n_types=6, n_genes=50, side=12)
    rng, spots = np.random.default_rng(0), study.spots
    shares = rng.gamma([0.03, 5, 5, 5, 5, 5], [30, 1, 1, 1, 1, 1], spots.shares.shape)
    labels = np.tile(np.where(np.arange(144) < 6, "small", "large"), 60)
    spots = replace(spots, shares=shares / shares.sum(axis=1, keepdims=True), depth=np.ones(len(shares)))
    row = compare_labels(Areas(spots, labels), study.design, None).table.iloc[0]
    assert row["relative_low"] > 0
    assert row["p_adjusted"] > 0.05


def test_labels_that_two_donors_have_cost_the_others_little():
    study = replace(STUDY, tumour_fold=2)
    labels = study.labels.copy()
    for number in range(6):
        labels[[*range(5 * number, 5 * number + 5), *range(196 + 5 * number, 201 + 5 * number)]] = f"rare {number}"
    vars(many := replace(study))["labels"] = labels
    before, after = (each.label_comparisons().query("n_donors == 8") for each in (study, many))
    assert many.label_comparisons()["n_donors"].value_counts()[2] > 5 * len(after)
    assert (after["p_adjusted"] / after["p_value"]).max() < 2 * (before["p_adjusted"] / before["p_value"]).max()


def test_a_gradient_is_found_on_its_own_side_with_its_slope():
    trends = found(replace(STUDY, side=20, gradient=0.7).distance_trends()).set_index("stretch")
    assert trends["cell_type"].to_dict() == {"across": "Type 02", "outside": "Type 02"}
    assert 2 ** trends.loc["outside", "log2_relative_change"] == pytest.approx(0.7, abs=0.1)


def test_the_type_that_draws_an_area_is_not_tested_against_it():
    design = read_design(Analysis(donor="donor", distance_to="type 01"), STUDY.sheet)
    distances = by_distance(STUDY.spots, None, design, dict.fromkeys(STUDY.sheet.index, 1), None)
    table = distances.table.set_index(["cell_type", "distance_um"])
    assert table.loc[("Type 01", -50), "proportion"] > distances.threshold > table.loc[("Type 01", 150), "proportion"]
    p_values = distances.trends.set_index("cell_type")["p_value"]
    assert p_values["Type 01"].isna().all()
    assert p_values["Type 02"].notna().all()


def test_distances_run_from_between_the_spots_and_the_tissues_rim_is_no_edge():
    places = np.column_stack([np.arange(6) * 100.0, np.zeros(6)])
    assert list(edge_distances(np.arange(6) < 2, places)) == [-150, -50, 50, 150, 250, 350]
    assert np.isnan(edge_distances(np.ones(6, bool), places)).all()


def test_a_lone_spot_makes_neither_a_hole_nor_an_area():
    places, whole = hexagonal_grid(10), {"S": slice(None)}
    is_inside, lone = places[:, 1] < 400, np.isin(np.arange(100), [25, 85])
    labels = pd.Series(np.where(is_inside, "tumour", "stroma")).mask(lone)
    np.testing.assert_array_equal(labelled_area(labels, "tumour", places, whole), is_inside)
    np.testing.assert_array_equal(rich_area(np.float32(is_inside ^ lone), places, whole)[0], is_inside)


def test_a_donor_with_most_of_a_labels_spots_does_not_decide_its_marker():
    """The first section is nearly all infiltrate, and rich in the first type. The second type marks it in each."""
    rng, spots = np.random.default_rng(0), STUDY.spots
    is_first = np.arange(len(spots.depth)) < 196
    is_infiltrate = rng.random(len(is_first)) < np.where(is_first, 0.9, 0.05)
    shares = rng.random(spots.shares.shape)
    shares[:, :2] += np.column_stack([5 * is_first, 0.3 * is_infiltrate])
    table = describe_labels(replace(spots, shares=shares), pd.Series(np.where(is_infiltrate, "infiltrate", "other")))
    own = table.query("label == 'infiltrate'").set_index("cell_type")
    assert (own["auc"].idxmax(), own["auc_within_sections"].idxmax()) == ("Type 01", "Type 02")


def test_the_sum_of_two_confused_types_is_known_better_than_either():
    shares = np.array([[0.4, 0.4, 0.15, 0.05], [0.01, 0.01, 0.49, 0.49]])
    low, high = (
        np.array([[0, 0, 0.12, 0.03], [0, 0, 0.3, 0.3]]),
        np.array([[0.8, 0.8, 0.19, 0.08], [0.04, 0.05, 0.7, 0.7]]),
    )
    bounds = sum_interval(shares, low, high, np.array([True, True, False, False]))
    np.testing.assert_allclose(bounds, [[0.75, 0], [0.85, 0.07]], atol=1e-12)

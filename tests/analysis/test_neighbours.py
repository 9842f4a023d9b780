import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from benchmarks.studies import Layout, Study, hexagonal_grid, neighbours_of, patches, ringed
from spotatlas.analysis.spatial.adjacency import touching_spots
from spotatlas.analysis.spatial.neighbours import Neighbours
from spotatlas.analysis.spatial.niches import find_niches

SIDE = 24


def test_a_spot_touches_six_on_visium_and_eight_on_a_square_grid():
    square = np.column_stack(np.divmod(np.arange(25), 5))
    assert [touching_spots(grid)[12].nnz for grid in (hexagonal_grid(5), square)] == [6, 8]


def test_a_ring_is_a_neighbour_in_each_section_and_over_the_donors():
    rng = np.random.default_rng(0)
    found = neighbours_of([ringed(rng, SIDE, is_ring=True) for _ in range(4)])
    ring = found.by_section().query("cell_type == 'T0' and neighbour == 'T1'")
    assert list(ring["section"]) == ["S0", "S1", "S2", "S3"]
    assert (ring["p_value"] < 0.05).all()
    assert (ring["enrichment"] > 0.5).all()
    summary = found.over_donors(pd.Series(list("aabc"), ring["section"].astype(str))).set_index(
        ["cell_type", "neighbour"]
    )
    assert summary.loc[("T0", "T1"), "p_adjusted"] < 0.001
    assert set(summary["n_replicates"]) == {3}


def test_types_that_share_their_patches_are_neighbours():
    rng = np.random.default_rng(0)
    found = neighbours_of([rng.gamma(5 * np.exp(patches(rng, SIDE, 3, 2)[:, [0, 0, 1, 2]])) for _ in range(3)])
    summary = found.over_donors(found.p_value.index.to_series()).query("p_adjusted < 0.05")
    assert set(summary["cell_type"] + summary["neighbour"]) == {"T0T1", "T1T0"}


def _found_pairs(sections, self_test=None):
    found = neighbours_of(sections, self_test)
    summary = found.over_donors(found.p_value.index.to_series()).query("p_adjusted < 0.05")
    return set(summary["cell_type"] + summary["neighbour"])


def test_a_sure_but_slight_enrichment_is_no_finding(monkeypatch):
    rng = np.random.default_rng(0)
    sections = [rng.gamma(200 * np.exp(0.1 * patches(rng, SIDE, 3, 2)[:, [0, 0, 1, 2]])) for _ in range(6)]
    assert not _found_pairs(sections)
    monkeypatch.setattr("spotatlas.analysis.spatial.neighbours._LEAST", 1e-9)
    assert _found_pairs(sections) == {"T0T1", "T1T0"}


def test_types_that_are_taken_for_each_other_are_no_neighbours():
    rng, leak = np.random.default_rng(0), np.eye(4)
    leak[:2, :2] = [[0.6, 0.4], [0.4, 0.6]]
    sections = [rng.gamma(5 * np.exp(patches(rng, SIDE, 4, 2))) @ leak for _ in range(6)]
    self_test = pd.DataFrame({"cell_type": ["T0", "T1", "T2", "T3"], "confusion": [0.4, 0.4, 0, 0]})
    assert _found_pairs(sections) == {"T0T1", "T1T0"}
    assert not _found_pairs(sections, self_test)


@pytest.mark.parametrize("width", [1.5, 6])
@pytest.mark.parametrize("powers", [0, 1, [0, 0, 0, 3]], ids=["plain", "uneven density", "one type crowds out"])
def test_independent_patches_are_no_neighbours(width, powers):
    rng = np.random.default_rng(0)
    maps = [np.exp(patches(rng, SIDE, 5, width)) for _ in range(6)]
    found = neighbours_of([each[:, :4] * each[:, 4:] ** np.array(powers) for each in maps])
    assert (found.p_value < 0.05).mean(axis=None) <= 0.07
    assert found.over_donors(found.p_value.index.to_series())["p_adjusted"].min() > 0.05


def test_a_new_arrangement_differs_between_conditions_and_a_new_amount_does_not():
    rng, contrasts = np.random.default_rng(0), Study(0, Layout(6, 6)).design.testable
    rearranged = neighbours_of([ringed(rng, SIDE, is_ring=number >= 6) for number in range(12)]).between(contrasts)
    ring = rearranged.set_index(["cell_type", "neighbour"]).loc[("T0", "T1")]
    assert (ring["p_adjusted"] < 0.05, ring["ci_low"] > 0) == (True, True)

    cells = ringed(rng, SIDE, is_ring=True)
    amounts = [cells * rng.lognormal(0, 0.1, cells.shape) * [1, 1 + 4 * (number >= 6), 1, 1] for number in range(12)]
    assert neighbours_of(amounts).between(contrasts)["p_adjusted"].min() > 0.05


@pytest.mark.parametrize("coordinates", [np.zeros((100, 2)), hexagonal_grid(3)])
def test_a_section_that_cannot_tell_has_no_p_value(coordinates):
    cells = np.random.default_rng(0).gamma(1, 1, (len(coordinates), 3))
    found = Neighbours.measure({"S": cells}, {"S": coordinates}, list("abc"))
    assert found.by_section()["p_value"].isna().tolist() == [True] * 6


def test_niches_follow_the_tissue_and_not_the_section():
    """Each section has three bands, of its own widths, and much of a type that only it has."""
    rng, grid = np.random.default_rng(0), hexagonal_grid(SIDE)
    band = np.concatenate([np.digitize(grid[:, 1], [400 + 200 * number, 1500]) for number in range(4)])
    section = np.repeat(np.arange(4), len(grid))
    cells = rng.gamma(np.hstack([0.3 + 5 * np.eye(3)[band], 0.1 + 8 * np.eye(4)[section]]))
    rows = {str(number): slice(number * len(grid), (number + 1) * len(grid)) for number in range(4)}
    arguments = cells / cells.sum(axis=1, keepdims=True), np.tile(grid, (4, 1)), rows
    chosen, forced = (find_niches(*arguments, n_niches=number) for number in (None, 12))
    assert adjusted_rand_score(band, chosen.of_spots) > 0.85
    assert forced.stability.min() < 0.75 < chosen.stability.min()
    assert (np.diff(np.bincount(forced.of_spots)[1:]) <= 0).all()

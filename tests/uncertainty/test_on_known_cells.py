"""The intervals, the calls and the self-test of a real fit, in which two types are nearly the same."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import accuracy, truth
from spotatlas.atlas.reader import AtlasFile
from spotatlas.qc.checks.self_test_recovery import check_self_test
from spotatlas.qc.wording import ReferenceEdits

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("known cells")]
TWINS = ["Type 01", "Type 02"]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = truth.simulated(tmp_path_factory.mktemp("twins"), has_twins=True, n_spots=300, seed=1)
    atlas = accuracy.fit(folder, folder / "results")
    return atlas, truth.read_truth(folder), AtlasFile(folder / "results/atlas.h5ad").self_test


def test_the_intervals_hold_their_coverage_and_few_calls_are_wrong(fitted):
    atlas, known, _ = fitted
    scores = truth.score_atlas(atlas, known)
    assert 0.85 <= scores["covered"] <= 0.95
    assert scores["called"] > 0.3
    assert scores["calls wrong"] <= 0.1


def test_an_interval_holds_its_estimate_and_decides_the_call(fitted):
    low, shares, high, calls = (
        fitted[0].obsm[key].to_numpy() for key in ("proportions_low", "proportions", "proportions_high", "presence")
    )
    assert ((low >= 0) & (low <= shares) & (shares <= high) & (high <= 1)).all()
    np.testing.assert_array_equal(calls, np.select([low >= 0.05, high < 0.05], [1, -1], 0))


def test_twins_are_named_as_confused_and_get_wide_intervals(fitted):
    atlas, _, self_test = fitted
    assert list(self_test["confused_with"]) == [*TWINS[::-1], *[""] * 6]
    check = check_self_test(self_test, ReferenceEdits())
    assert (check.status, sorted(check.cell_types)) == ("warn", TWINS)
    assert "reference.rename_types" in check.advice
    widths = pd.DataFrame(atlas.obsm["proportions_high"] - atlas.obsm["proportions_low"]).mean()
    others = widths.drop(TWINS)  # of which the commonest has twice the share of a twin, and so a wide interval too
    assert widths[TWINS].min() > max(others.max(), 2 * others.median())

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from spotatlas.analysis.limits import CLUSTERED_SPOTS
from spotatlas.analysis.patterns import find_colocation, find_regions


def niches(n_spots):
    """Three niches of falling size, each the home of three types."""
    rng = np.random.default_rng(0)
    niche = rng.choice(3, n_spots, p=[0.5, 0.3, 0.2])
    return niche, rng.gamma(0.1 + 5 * (niche[:, None] == np.arange(9) // 3)).astype(np.float32)


@pytest.mark.parametrize("n_spots", [500, CLUSTERED_SPOTS + 2000])
def test_regions_are_the_niches_numbered_by_size(n_spots):
    niche, cells = niches(n_spots)
    regions = find_regions(cells / cells.sum(axis=1, keepdims=True), resolution=0.05, seed=0)
    assert (regions == niche + 1).mean() > 0.99


def test_regions_follow_the_seed_and_the_resolution():
    niche, cells = niches(1000)
    shares = cells / cells.sum(axis=1, keepdims=True)
    fine, again, usual = (find_regions(shares, resolution=resolution, seed=1) for resolution in (2, 2, 0.3))
    np.testing.assert_array_equal(fine, again)
    assert fine.max() > usual.max()
    assert adjusted_rand_score(niche, usual) > 0.9


def test_types_of_one_niche_form_a_group():
    niche, cells = niches(2000)
    group_cells, shares = find_colocation(cells, n_factors=None, seed=0)
    assert list(shares.argmax(axis=1)) == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert (group_cells.argmax(axis=1) == niche).mean() > 0.99
    assert group_cells.sum() == pytest.approx(cells.sum(), rel=0.02)


def test_a_large_atlas_keeps_each_spots_cells_in_its_own_row(monkeypatch):
    monkeypatch.setattr("spotatlas.analysis.patterns.FACTORISED_SPOTS", 100)
    amounts = np.random.default_rng(0).gamma(2, 1, (450, 2))
    amounts[::3, 0] = amounts[1::3, 1] = 0  # so that the sample shows each group alone
    cells = amounts @ [[3.0, 1, 0, 0], [0, 0, 1, 2]]
    group_cells, _ = find_colocation(cells.copy(), n_factors=2, seed=0)
    np.testing.assert_allclose(group_cells.sum(axis=1), cells.sum(axis=1), rtol=0.01)

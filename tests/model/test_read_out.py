"""What a fit says of single spots: bounds, calls and classes."""

import numpy as np
import pytest

from benchmarks.truth import NEAR_ENOUGH
from spotatlas.model.tuned.calibration import _disputed
from spotatlas.model.tuned.cell_numbers import cells_drawn
from spotatlas.uncertainty.spot_classes import spot_classes
from tests.model import tissues

LEVELS = tissues.signatures()


def assert_covered(atlas, sections):
    true = tissues.true_shares(atlas, sections).to_numpy()
    low, high, calls = map(atlas.values, ("proportions_low", "proportions_high", "presence"))
    is_covered = (low <= true + NEAR_ENOUGH) & (true <= high + NEAR_ENOUGH)
    assert is_covered.mean() >= 0.85
    assert is_covered[true > 0].mean() >= 0.75
    assert ((calls > 0) != (true >= 0.05))[calls != 0].mean() <= 0.1
    return (calls != 0).mean()


@pytest.mark.slow
def test_intervals_cover_with_signatures_alone_from_another_assay_and_donor(tmp_path):
    rng = np.random.default_rng(1)
    levels = LEVELS * rng.lognormal(0, 0.7, (len(LEVELS), 1)) * rng.lognormal(0, 0.2, LEVELS.shape)
    sections = {"A": tissues.section(levels, tissues.niches(300))}
    assert assert_covered(tissues.fit(tmp_path, sections, LEVELS), sections) > 0.45


@pytest.mark.slow
def test_intervals_cover_in_bins_of_under_twenty_counts(tmp_path):
    sections = {"A": tissues.section(LEVELS, tissues.niches(900, cells_per_spot=1.3), depth=0.015)}
    config = {"mapping": {"cells_per_spot": 1.3}, "spots": {"min_counts": 1}}
    atlas = tissues.fit(tmp_path, sections, tissues.reference(LEVELS, [80] * 4), **config)
    assert (atlas.obs["mapped_counts"] < 20).mean() > 0.8
    assert_covered(atlas, sections)


@pytest.mark.slow
def test_leaked_rna_is_not_called_present(tmp_path):
    sections = {"A": tissues.section(LEVELS, tissues.niches(400), leak=0.3)}
    atlas = tissues.fit(tmp_path, sections, LEVELS)
    true, is_called = tissues.true_shares(atlas, sections).to_numpy(), atlas.values("presence") > 0
    assert is_called[true == 0].mean() < 0.05
    assert is_called[true >= 0.25].mean() > 0.9


@pytest.mark.slow
def test_a_clean_section_does_not_hide_anothers_leak(tmp_path):
    leaks = {"leaky": 0.3, "clean": 0}
    sections = {name: tissues.section(LEVELS, tissues.niches(400), leak=leak) for name, leak in leaks.items()}
    atlas = tissues.fit(tmp_path, sections, LEVELS)
    assert (atlas.values("presence") > 0)[tissues.true_shares(atlas, sections) == 0].mean() < 0.035


@pytest.mark.slow
def test_a_type_that_is_in_every_spot_is_not_called_absent(tmp_path):
    cells = np.column_stack([tissues.niches(500, 3, cells_per_spot=17), np.where(np.arange(500) < 40, 15, 3)])
    atlas = tissues.fit(tmp_path, {"A": tissues.section(LEVELS, cells)}, LEVELS, mapping={"cells_per_spot": 20})
    assert not (atlas.values("presence")[:, 3] < 0).any()
    assert atlas.values("proportions")[:, 3].mean() > 0.7 * (cells[:, 3] / cells.sum(axis=1)).mean()


def test_types_that_the_tissue_lacks_do_not_make_its_spots_seem_fuller():
    cells = tissues.niches(2000, 5, cells_per_spot=1.5)
    shares = cells / cells.sum(axis=1, keepdims=True)
    assert cells_drawn(np.pad(shares, ((0, 0), (0, 11)))) == cells_drawn(shares) < 1.5


@pytest.mark.slow
def test_bins_of_one_and_of_two_cells_get_their_types_and_class(tmp_path):
    rng = np.random.default_rng(0)
    first, is_pair = rng.integers(4, size=300), np.arange(300) % 3 == 0
    second = (first + rng.integers(1, 4, 300)) % 4
    sections = {"A": tissues.section(LEVELS, np.eye(4)[first] + is_pair[:, None] * np.eye(4)[second])}
    obs = tissues.fit(tmp_path, sections, LEVELS, mapping={"cells_per_spot": 1.3}).obs
    main, other = (LEVELS.columns.get_indexer(obs[key]) for key in ("main_type", "second_type"))
    assert ((obs["spot_class"] == "singlet") & (main == first))[~is_pair].mean() > 0.95
    has_both = (np.sort([main, other], axis=0) == np.sort([first, second], axis=0)).all(axis=0)
    assert ((obs["spot_class"] == "doublet") & has_both)[is_pair].mean() > 0.9


@pytest.mark.parametrize(
    ("shares", "width", "known", "expected"),
    [
        ([0.9, 0.1, 0], 0.05, 1, "singlet"),
        ([0.55, 0.4, 0.05], 0.05, 1, "doublet"),
        ([0.4, 0.3, 0.3], 0.05, 1, "mixed"),
        ([0.9, 0.1, 0], 0.6, 1, "unsure"),
        ([0.9, 0.1, 0], 0.05, 0.3, "unsure"),
    ],
)
def test_a_class_needs_narrow_bounds_and_cells_that_the_reference_has(shares, width, known, expected):
    shares = np.array([shares])
    found = spot_classes(shares, (shares - width).clip(0), (shares + width).clip(max=1), np.array([known]), [*"ABC"])
    assert [each[0] for each in found.values()] == ["A", "B", expected]


def test_a_label_is_disputed_with_each_close_type_and_not_with_a_distant_one():
    common = np.array([10.0, 10, 10, 1])
    profiles = np.array([common, common * [1.6, 1, 1, 1], common * [1, 1.62, 1, 1], [1, 1, 1, 30]])
    moved = _disputed(np.tile([1.0, 0, 0, 0], (4000, 1)), profiles, 1, np.random.default_rng(0)).mean(axis=0)
    assert moved[1] > moved[2] > 0.02
    assert moved[3] == 0

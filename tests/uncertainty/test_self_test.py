from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from spotatlas.cli.simulate import make_tissue
from spotatlas.inputs.reference.held_out import HeldOutCells, choose_held_out
from spotatlas.qc.checks.self_test_recovery import check_self_test
from spotatlas.qc.wording import ReferenceEdits
from spotatlas.uncertainty.self_test import Conditions, self_test

TISSUE = make_tissue(300, 4)
NAMES = list(TISSUE.signatures.columns)
CONDITIONS = Conditions(TISSUE.signatures.to_numpy().T, TISSUE.platform, np.full(300, 0.1), 3000, 8)


def test_without_cells_the_spots_come_from_the_model_and_the_verdict_says_so():
    table = self_test(CONDITIONS, None, NAMES, seed=0)
    assert set(table["spots_from"]) == {"the model"}
    assert table["counts_per_spot"][0] == pytest.approx(3000, rel=0.02)
    check = check_self_test(table, ReferenceEdits())
    assert check.status == "pass"
    assert "drawn from the model" in check.reason


def test_shallow_sections_have_higher_detection_limits():
    deep, shallow = (self_test(replace(CONDITIONS, depth=depth), None, NAMES, seed=0) for depth in (3000, 10))
    assert (shallow["detection_limit"] > 3 * deep["detection_limit"]).all()
    assert check_self_test(shallow, ReferenceEdits()).status == "warn"


def test_signatures_that_differ_only_by_noise_are_confused_though_the_model_could_part_them():
    signatures = CONDITIONS.signatures.copy()
    signatures[1] = signatures[0] * np.random.default_rng(0).lognormal(0, 0.2, 300)
    table = self_test(replace(CONDITIONS, signatures=signatures, depth=30_000), None, NAMES, seed=0)
    assert list(table["confused_with"]) == [NAMES[1], NAMES[0], "", ""]
    assert list(table["noise_floor"] > 0.05) == [True, True, False, False]


def held_out(n_cells, *, silent=()):
    """Of cells that differ in size. Those at the positions `silent`, among the cells that stay, have no counts."""
    rng = np.random.default_rng(0)
    cell_type = np.repeat(np.arange(len(n_cells)), n_cells)
    counts = rng.poisson(CONDITIONS.signatures[cell_type] * rng.gamma(5, 1 / 5, (len(cell_type), 1)))
    chosen = choose_held_out(cell_type)
    counts[np.delete(np.arange(len(counts)), chosen)[list(silent)]] = 0
    means = np.array([counts[cell_type == number].mean(axis=0) for number in range(len(n_cells))])
    return HeldOutCells.of(sparse.csr_matrix(counts[chosen]), cell_type[chosen], means, np.array(n_cells))


@pytest.mark.parametrize(("n_cells", "silent"), [(1, []), (2, [0])])
def test_a_type_of_one_cell_is_not_counted_as_recovered_and_gets_the_most_noise(n_cells, silent):
    table = self_test(CONDITIONS, held_out([n_cells, 60, 60, 60], silent=silent), NAMES, seed=0)
    assert list(table["is_one_cell"]) == [True, False, False, False]
    assert table["noise_slope"][0] == table["noise_slope"].max() > 0
    assert table["r"].min() > 0.9
    assert "its own signature: 'Type 01'. Every other type is" in check_self_test(table, ReferenceEdits()).reason


def test_a_reference_with_one_cell_of_each_type_tests_nothing():
    check = check_self_test(self_test(CONDITIONS, held_out([1, 1, 1, 1]), NAMES, seed=0), ReferenceEdits())
    assert check.status == "not_measured"
    assert "the intervals are too narrow" in check.reason


def test_held_out_cells_are_fitted_with_the_means_of_the_other_cells():
    rng = np.random.default_rng(0)
    cell_type = np.repeat([0, 1, 2], [30, 9, 1])
    counts, chosen = rng.poisson(3, (40, 5)), choose_held_out(cell_type)
    means = np.array([counts[cell_type == number].mean(axis=0) for number in range(3)])

    cells = HeldOutCells.of(sparse.csr_matrix(counts[chosen]), cell_type[chosen], means, np.bincount(cell_type))

    assert list(np.bincount(cells.cell_type)) == [10, 3, 1]
    others = np.delete(counts, chosen, axis=0)
    np.testing.assert_allclose(cells.others_means, [others[:20].mean(axis=0), others[20:].mean(axis=0), counts[39]])

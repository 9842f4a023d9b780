from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from spotatlas.cli.simulate import make_tissue
from spotatlas.inputs.reference.held_out import HeldOutCells, choose_held_out
from spotatlas.qc.checks.self_test_recovery import check_self_test
from spotatlas.uncertainty.self_test import Conditions, self_test

TISSUE = make_tissue(300, 4)
NAMES = list(TISSUE.signatures.columns)
CONDITIONS = Conditions(TISSUE.signatures.to_numpy().T, TISSUE.platform, np.full(300, 0.1), 3000, 8)


def test_without_cells_the_spots_come_from_the_model_and_the_verdict_says_so():
    table = self_test(CONDITIONS, None, NAMES, seed=0)
    assert set(table["spots_from"]) == {"the model"}
    assert table["counts_per_spot"][0] == pytest.approx(3000, rel=0.02)
    check = check_self_test(table)
    assert check.status == "pass"
    assert "drawn from the model" in check.reason


def test_shallow_sections_have_higher_detection_limits():
    deep, shallow = (self_test(replace(CONDITIONS, depth=depth), None, NAMES, seed=0) for depth in (3000, 10))
    assert (shallow["detection_limit"] > 3 * deep["detection_limit"]).all()
    assert check_self_test(shallow).status == "warn"


def test_held_out_cells_are_fitted_with_the_means_of_the_other_cells():
    rng = np.random.default_rng(0)
    cell_type = np.repeat([0, 1, 2], [30, 9, 1])
    counts, chosen = rng.poisson(3, (40, 5)), choose_held_out(cell_type)
    means = np.array([counts[cell_type == number].mean(axis=0) for number in range(3)])

    cells = HeldOutCells.of(sparse.csr_matrix(counts[chosen]), cell_type[chosen], means, np.bincount(cell_type))

    assert list(np.bincount(cells.cell_type)) == [10, 3, 1]
    others = np.delete(counts, chosen, axis=0)
    np.testing.assert_allclose(cells.others_means, [others[:20].mean(axis=0), others[20:].mean(axis=0), counts[39]])

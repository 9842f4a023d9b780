"""What an extension keeps of the finished atlas, and what its checks may claim. Nothing trains."""

import numpy as np
import pytest

from benchmarks import runs, scenarios
from spotatlas.atlas.format import INTERVAL_KEYS
from spotatlas.atlas.reader import AtlasFile
from spotatlas.cli.simulate import make_section, make_tissue
from spotatlas.engine.fit import Fit

TISSUE = make_tissue(600, 3)


def atlas_of(folder):
    return AtlasFile(folder / "results/atlas.h5ad")


def made(folder, names, extends=None):
    sections = {name: make_section(TISSUE, 40, seed=ord(name)) for name in names}
    mapping = {"extend": str(extends / "results/atlas.h5ad")} if extends else {}
    return scenarios.untrained(folder, TISSUE, sections, mapping=mapping)


@pytest.fixture
def finished(tmp_path):
    return made(tmp_path / "finished", "AB")


def test_old_sections_keep_their_intervals_and_the_fit_is_not_called_joint(finished, tmp_path):
    extension = made(tmp_path / "extension", "CB", finished)
    old, new = atlas_of(finished), atlas_of(extension)
    for key in (*INTERVAL_KEYS, "presence"):
        np.testing.assert_array_equal(new.values(key, new.rows("B")), old.values(key, old.rows("B")))
    checks = runs.judge(extension)["checks"]
    assert (checks["convergence"]["status"], checks["seams"]["status"]) == ("pass", "not_measured")


@pytest.mark.parametrize(("steps", "status"), [(400, "warn"), (30, "fail")])
def test_extending_a_fit_that_was_cut_short_does_not_make_it_converged(finished, tmp_path, steps, status):
    file = finished / "results/work/fits/1.npz"
    fit = Fit.load(file)
    fit.record.steps, fit.record.converged = steps, False
    fit.save(file)
    check = runs.judge(made(tmp_path / "extension", "ABC", runs.merge(finished)))["checks"]["convergence"]
    assert check["status"] == status
    assert "Unset mapping.extend" in check["advice"]


def test_a_section_can_follow_one_that_was_added_and_left_out_again(finished, tmp_path):
    last = finished
    for step, names in enumerate(["ABC", "AB", "ABD"]):
        last = made(tmp_path / str(step), names, last)
    direct = atlas_of(made(tmp_path / "direct", "ABD", finished))
    for key in INTERVAL_KEYS:
        np.testing.assert_array_equal(atlas_of(last).values(key), direct.values(key))

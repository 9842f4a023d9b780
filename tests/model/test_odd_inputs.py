"""The edges of what a run may be given. Any numerical warning is an error."""

import numpy as np
import pytest

from benchmarks import runs
from tests.model import tissues

pytestmark = pytest.mark.slow
LEVELS = tissues.signatures()


def sections_of(levels, *sizes):
    cells = (tissues.niches(size, levels.shape[1], seed=seed) for seed, size in enumerate(sizes))
    return {f"S{seed}": tissues.section(levels, each, seed=seed) for seed, each in enumerate(cells)}


def examined(folder, sections, given, **config):
    """The atlas and its checks, once all their numbers are seen to be finite and in order."""
    atlas = tissues.fit(folder, sections, given, **config)
    for key in atlas.keys("obsm"):
        assert np.isfinite(np.asarray(atlas.read(f"obsm/{key}"), float)).all(), key
    assert np.isfinite(atlas.obs[["detection", "unknown_share"]]).all(axis=None)
    low, shares, high = map(atlas.values, ("proportions_low", "proportions", "proportions_high"))
    assert ((low >= 0) & (low <= shares) & (shares <= high) & (high <= 1)).all()
    np.testing.assert_allclose(shares.sum(axis=1), 1, rtol=1e-4)
    return atlas, runs.judge(folder)["checks"]


def test_one_spot_reaches_the_report(tmp_path):
    checks = examined(tmp_path, sections_of(LEVELS, 1), LEVELS)[1]
    assert {checks[name]["status"] for name in ("reference_fit", "markers", "flat_types")} == {"not_measured"}
    assert (runs.finish(tmp_path) / "report.html").stat().st_size


@pytest.mark.parametrize(("n_types", "n_genes", "markers"), [(2, 600, 30), (4, 50, 5)])
def test_few_types_or_genes(tmp_path, n_types, n_genes, markers):
    levels = tissues.signatures(n_types, n_genes, markers)
    sections = sections_of(levels, 150)
    atlas = examined(tmp_path, sections, tissues.reference(levels, [40] * n_types))[0]
    assert atlas.unknown_types.empty
    assert tissues.error(atlas, sections) <= 0.08


def test_a_type_with_one_cell(tmp_path):
    cells = tissues.reference(LEVELS, [40, 40, 40, 1])
    checks = examined(tmp_path, sections_of(LEVELS, 60), cells, reference={"min_cells": 1})[1]
    assert "its own signature: 'Type 04'." in checks["self_test"]["reason"]


def test_two_assays_have_their_own_genes_and_parameters(tmp_path):
    probes = LEVELS.mul(np.random.default_rng(1).lognormal(0, 1, len(LEVELS)), axis=0).iloc[::2]
    sections = sections_of(LEVELS, 60) | {"probes": sections_of(probes, 60)["S0"]}
    atlas = examined(tmp_path, sections, LEVELS, columns={"assay": ["frozen", "FFPE"]})[0]
    assert [len(model.genes) for model in atlas.models] == [600, 300]
    assert tissues.error(atlas, sections) <= 0.06


def test_independent_chunks_agree(tmp_path):
    sections = sections_of(LEVELS, 150, 150)
    atlas, checks = examined(tmp_path, sections, LEVELS, chunking={"max_spots": 150, "globals": "independent"})
    assert len(atlas.models) == 2
    assert tissues.error(atlas, sections) <= 0.06
    assert checks["seams"]["status"] == "pass"


def test_two_hundred_types(tmp_path):
    levels = tissues.signatures(200, 400, 2)
    assert len(examined(tmp_path, sections_of(levels, 30), levels)[0].cell_types) == 200

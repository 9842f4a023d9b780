"""Whole transcriptomes of real sections, whose known types all differ much from their reference."""

import pytest

from benchmarks.accuracy import fit
from benchmarks.measures import DATA
from tests.engine.problems import needs_real_data

pytestmark = [pytest.mark.slow, needs_real_data]


def named_genes(atlas):
    return [set(genes.split(", ")) for genes in atlas.uns["spotatlas"]["unknown_types"]["genes"]]


def test_a_kind_of_fibroblast_stays_with_the_fibroblasts(tmp_path):
    assert fit(DATA / "visium_fetal_colon", tmp_path, cells_per_spot=15).obs["unknown_share"].mean() < 0.05


def test_missing_macrophages_are_named_apart_from_another_patients_tumour(tmp_path):
    atlas = fit(DATA / "visium_breast_xenium", tmp_path, without=("Myeloid",))
    (genes,) = (each for each in named_genes(atlas) if "C1QA" in each)
    assert {"C1QB", "C1QC"} <= genes
    assert "ERBB2" not in genes

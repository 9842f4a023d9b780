"""Missing types among real cells, whose known types also differ from their reference."""

import pytest

from benchmarks import truth
from benchmarks.accuracy import fit
from benchmarks.measures import DATA
from benchmarks.unknown import CANCER, follows, true_shares, whole_shares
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


def test_a_missing_tumour_takes_the_place_of_neither_endothelium_nor_fat(tmp_path):
    atlas = fit(DATA / "breast_36_sections", tmp_path, without=(CANCER,), cells_per_spot=30)
    is_invasive, is_fat = (atlas.obs["pathologist"] == label for label in ("invasive cancer", "adipose tissue"))
    assert whole_shares(atlas)["Endothelial"][is_invasive].mean() < 0.1
    assert (atlas.obsm["presence"]["Endothelial"][is_invasive] > 0).mean() < 0.1
    assert atlas.obs["unknown_share"][is_invasive].mean() > 0.2
    assert atlas.obs["unknown_share"][is_fat].mean() < 0.085


def test_a_close_relative_is_mapped_by_its_new_genes(tmp_path):
    data, missing = truth.data_set("pancreas_pseudo_spots", tmp_path), "Ductal - terminal ductal like"
    atlas = fit(data, tmp_path / "results", without=(missing,))
    assert follows(atlas, true_shares(data, atlas)[missing]) >= 0.5

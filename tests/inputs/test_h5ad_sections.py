import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from spotatlas.config.limits import MAX_SECTIONS
from tests.inputs.builders import (
    SCALE_FACTORS,
    STORAGES,
    as_anndata,
    assert_holds,
    combine,
    ingest,
    ingest_samples,
    log_normalised,
    make_slide,
    refusal,
    save,
    truncate,
)

SLIDE = make_slide()
SLIDES = {"S1": SLIDE, "S10": make_slide(1), "007": make_slide(2)}


def ingest_one(tmp_path, adata, **spots):
    return ingest(tmp_path, save(adata, tmp_path / "section.h5ad"), **spots)


def ingest_all(tmp_path, adata, section_key="section"):
    return ingest_samples(tmp_path, save(adata, tmp_path / "all.h5ad"), section_key)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("slot", ["layer", "raw", "X and a copy"])
def test_counts_are_found_in_any_slot(tmp_path, slot, storage):
    adata = as_anndata(SLIDE, storage)
    if slot == "X and a copy":
        adata.layers["counts"] = sparse.csr_matrix(SLIDE.counts)
    elif slot == "layer":
        adata.layers["counts"], adata.X = adata.X, log_normalised(SLIDE.counts)
    else:
        adata.raw = adata.copy()
        adata = adata[:, :10].copy()
        adata.X = log_normalised(SLIDE.counts)[:, :10]
    assert_holds(ingest_one(tmp_path, adata), SLIDE)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16, np.float64])
def test_counts_may_have_any_number_type(tmp_path, dtype):
    assert_holds(ingest_one(tmp_path, as_anndata(SLIDE, "dense", dtype)), SLIDE)


def test_large_counts_and_rounding_error_are_read_exactly(tmp_path):
    deep = SLIDE.but(counts=SLIDE.counts * 5000)
    adata = as_anndata(deep, "dense")
    adata.X = np.expm1(np.log1p(deep.counts))
    assert_holds(ingest_one(tmp_path, adata), deep)


def test_two_different_slots_of_counts_need_a_choice(tmp_path):
    adata = as_anndata(SLIDE)
    adata.layers["SCT"], adata.layers["spliced"] = SLIDE.counts // 2, SLIDE.counts // 3
    assert "layers['SCT'] and X both look like counts, but they differ. Set spots.layer" in refusal(
        ingest_one, tmp_path, adata
    )
    assert_holds(ingest_one(tmp_path, adata, layer="X"), SLIDE)
    assert_holds(ingest_one(tmp_path, adata, layer="SCT"), SLIDE.but(counts=SLIDE.counts // 2))
    assert "has no slot 'sct'. Set spots.layer to one of 'SCT'" in refusal(ingest_one, tmp_path, adata, layer="sct")


@pytest.mark.parametrize("round_counts", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        log_normalised(SLIDE.counts),
        np.log2(SLIDE.counts + 1),
        1e6 * SLIDE.counts / SLIDE.counts.sum(axis=1, keepdims=True),
        SLIDE.counts - SLIDE.counts.mean(axis=0),
        SLIDE.counts - 1,
    ],
    ids=["log-normalised", "log", "per million", "scaled", "negative"],
)
def test_normalised_values_are_refused_even_when_rounding_is_allowed(tmp_path, values, round_counts):
    message = refusal(ingest_one, tmp_path, as_anndata(SLIDE.but(counts=values)), round_counts=round_counts)
    assert "section.h5ad" in message
    assert "look normalised" in message


def test_a_missing_value_is_refused(tmp_path):
    adata = as_anndata(SLIDE, "dense")
    adata.X[3, 4] = np.nan
    assert "X holds missing or infinite values" in refusal(ingest_one, tmp_path, adata)


def test_ambient_corrected_counts_are_rounded_on_request(tmp_path):
    corrected = SLIDE.counts - 0.4 * np.random.default_rng(0).random(SLIDE.counts.shape) * (SLIDE.counts > 0)
    adata = as_anndata(SLIDE.but(counts=corrected))
    assert "set spots.round_counts: true" in refusal(ingest_one, tmp_path, adata)
    store = ingest_one(tmp_path, adata, round_counts=True)
    assert_holds(store, SLIDE)
    assert store.warnings == ["Section 'S': fractional counts were rounded to whole numbers."]


@pytest.mark.parametrize("form", ["strings", "table", "obs"])
def test_coordinates_are_read_in_any_form(tmp_path, form):
    adata = as_anndata(SLIDE)
    table = pd.DataFrame({"imagerow": SLIDE.xy[:, 1], "imagecol": SLIDE.xy[:, 0]}, index=adata.obs_names)
    if form == "obs":
        adata.obs, adata.obsm = table, {}
    else:
        adata.obsm["spatial"] = SLIDE.xy.astype(str).astype(object) if form == "strings" else table
    assert_holds(ingest_one(tmp_path, adata), SLIDE)


def test_a_file_without_coordinates_is_refused(tmp_path):
    adata = as_anndata(SLIDE)
    del adata.obsm["spatial"]
    assert "has no positions" in refusal(ingest_one, tmp_path, adata)


def test_spots_outside_the_tissue_are_left_out_and_counted(tmp_path):
    adata = as_anndata(SLIDE)
    adata.obs["in_tissue"] = ["0"] * 2 + ["1"] * 10
    store = ingest_one(tmp_path, adata)
    assert_holds(store, SLIDE.take(slice(2, None)))
    assert "left out 2 spots" in store.warnings[0]


def test_symbols_are_found_beside_an_index_of_versioned_ids(tmp_path):
    adata = as_anndata(SLIDE)
    adata.var = pd.DataFrame({"feature_name": SLIDE.symbols, "feature_types": "Gene Expression"}, SLIDE.ids + ".12")
    adata.var.iloc[0, 1] = "Antibody Capture"
    genes = ingest_one(tmp_path, adata)["S"].genes()
    assert genes.to_dict("list") == {"symbol": SLIDE.symbols[1:].tolist(), "id": SLIDE.ids[1:].tolist()}


def test_own_columns_follow_their_spots(tmp_path):
    adata = as_anndata(SLIDE)
    adata.obs["self"] = pd.Categorical(["a"] * 11 + [None], categories=["unused", "a"])
    adata.obs["nuclei"] = pd.array([*range(11), None], dtype="Int64")
    adata.obs["chunk"], adata.obs["section"], adata.obs["x"] = 3, "S", np.arange(12.0)
    expected = adata.obs.drop(columns="section").rename(columns={"chunk": "original_chunk"}).reset_index(drop=True)
    expected["self"] = expected["self"].cat.remove_unused_categories()
    pd.testing.assert_frame_equal(ingest_one(tmp_path, adata[::-1].copy())["S"].obs(), expected)


def test_a_truncated_file_is_named(tmp_path):
    truncate(path := save(as_anndata(SLIDE), tmp_path / "section.h5ad"))
    assert "section.h5ad is truncated" in refusal(ingest, tmp_path, path)


def test_a_matrix_that_points_outside_itself_is_named(tmp_path):
    with h5py.File(path := save(as_anndata(SLIDE), tmp_path / "section.h5ad"), "r+") as file:
        file["X/indices"][5] = 10**6
    assert "section.h5ad is truncated, damaged" in refusal(ingest, tmp_path, path)


def test_a_file_with_a_part_of_the_wrong_kind_or_no_spots_is_named(tmp_path):
    with h5py.File(path := save(as_anndata(SLIDE), tmp_path / "section.h5ad"), "r+") as file:
        del file["var"]
        file["var"] = "genes"
    assert "section.h5ad is truncated, damaged" in refusal(ingest, tmp_path, path)
    assert "one with no rows" in refusal(ingest_one, tmp_path, as_anndata(SLIDE)[:0].copy())
    assert "one with no rows" in refusal(ingest_all, tmp_path, combine(SLIDES)[:0].copy())


def test_a_combined_file_gives_each_section_its_own_spots_assay_and_image(tmp_path):
    adata = combine(SLIDES)
    adata.obs["section"] = adata.obs["section"].cat.add_categories("unused")
    adata.obs["assay"] = np.repeat(["FFPE", "FFPE", "HD"], 12)
    adata.obs["library_id"] = np.repeat(["a", "b", "c"], 12)
    adata.uns["spatial"] = {
        key: {"images": {"hires": np.full((1200, 2400, 3), shade, np.float16)}, "scalefactors": SCALE_FACTORS}
        for key, shade in (("S10", 1), ("c", 0.2))
    }
    store = ingest_all(tmp_path, adata)
    assert {name: store.assay(name) for name in store.names} == {"S1": "FFPE", "S10": "FFPE", "007": "HD"}
    for name, slide in SLIDES.items():
        assert_holds(store, slide, name, suffix=f"_{name}")
    assert list(store["S1"].obs()) == ["library_id"]
    assert store["S1"].image() is None
    assert [store[name].image().pixels[0, 0, 0] for name in ("S10", "007")] == [255, 51]
    assert (store["007"].image().pixels.shape, store["007"].image().scale) == ((300, 600, 3), 0.05)


def test_an_assay_that_varies_within_a_section_is_not_used(tmp_path):
    adata = combine(SLIDES)
    adata.obs["assay"] = ["FFPE", "HD"] * 18
    store = ingest_all(tmp_path, adata)
    assert {store.assay(name) for name in store.names} == {"default"}
    assert "fitted as one assay" in store.warnings[0]


def test_sections_of_a_combined_file_may_share_barcodes(tmp_path):
    adata = combine(SLIDES)
    adata.obs_names = np.tile(SLIDE.barcodes, 3)
    assert_holds(ingest_all(tmp_path, adata), SLIDES["007"], "007")
    assert "may hold several sections" in refusal(ingest, tmp_path, tmp_path / "all.h5ad")


def test_the_bad_sections_of_a_combined_file_are_named_together(tmp_path):
    bad = {"log": SLIDE.but(counts=log_normalised(SLIDE.counts)), "empty": SLIDE.but(counts=0 * SLIDE.counts)}
    _, log, empty = refusal(ingest_all, tmp_path, combine(SLIDES | bad)).splitlines()
    assert "Section 'log'" in log
    assert "look normalised" in log
    assert "Section 'empty'" in empty
    assert "all 12 spots are empty" in empty


def test_a_wrong_section_column_is_named(tmp_path):
    adata = combine(SLIDES)
    assert "no column 'Section'. Did you mean 'section'?" in refusal(ingest_all, tmp_path, adata, "Section")
    adata.obs.iloc[0, 0] = None
    assert "is empty for 1 spot" in refusal(ingest_all, tmp_path, adata)
    many = anndata.AnnData(np.ones((2 * MAX_SECTIONS + 2, 1)))
    many.obs["section"] = np.arange(many.n_obs) // 2
    assert "the limit is 5,000 sections" in refusal(ingest_all, tmp_path, many)

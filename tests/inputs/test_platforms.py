"""One data set gives the same store in every format, and a format that is not read is named."""

from importlib import import_module
from importlib.util import find_spec

import anndata as ad
import numpy as np
import pytest

from spotatlas.config import Genes, Reference
from spotatlas.core.digests import stamp
from spotatlas.core.reading import named_objects
from spotatlas.inputs.platforms.table import PLATFORMS, source_files
from spotatlas.inputs.reference.summary import summarise_reference
from tests.inputs.builders import (
    R_COUNTS,
    R_OBJECTS,
    SCALE_FACTORS,
    STORAGES,
    as_anndata,
    assert_holds,
    ingest,
    ingest_samples,
    make_reference,
    make_slide,
    refusal,
    save,
    save_zarr,
    stored_counts,
    truncate,
    write_run,
)

SLIDE = make_slide()


def stained(storage="csr"):
    section = as_anndata(SLIDE, storage)
    section.obs["layer"], section.obs["note"] = ["inner", "outer"] * 6, list("abcdefghijkl")
    pixels = np.random.default_rng(0).integers(0, 255, (900, 1200, 3), np.uint8)
    section.uns["spatial"] = {"slide 1": {"images": {"hires": pixels}, "scalefactors": SCALE_FACTORS}}
    section.strings_to_categoricals()
    return section


def test_every_platform_has_its_reader():
    assert all(import_module(f"spotatlas.inputs.platforms.{platform.reader}").read for platform in PLATFORMS)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("version", [2, 3])
def test_an_anndata_is_stored_alike_from_a_file_a_zarr_store_and_memory(tmp_path, storage, version):
    section = stained(storage)
    paths = save(section, tmp_path / "a.h5ad"), save_zarr(section, tmp_path / "a.zarr", version), "the object"
    with named_objects({"the object": section}):
        stores = [ingest_samples(tmp_path / str(number), path) for number, path in enumerate(paths)]
    assert_holds(stores[1], SLIDE, "slide 1")
    assert len({store["slide 1"].path.name for store in stores}) == 1  # which is a digest of all that it holds
    sharp = stores[1]["slide 1"].sharp_image()
    assert (sharp.pixels.shape, sharp.scale) == ((900, 1200, 3), 0.2)


def test_a_matrix_in_memory_is_left_as_it_is(tmp_path):
    cells = make_reference()
    cells.X = STORAGES["csr"](cells.X.astype(np.int32) * 10)
    cells.X.data[::7] = 0
    before = cells.X.copy()
    with named_objects({"cells": cells}):
        summarise_reference(Reference(path="cells"), Genes())
    for key in ("data", "indices", "indptr"):
        np.testing.assert_array_equal(getattr(cells.X, key), getattr(before, key))


def test_a_zarr_store_is_a_reference(tmp_path):
    paths = save(make_reference(), tmp_path / "cells.h5ad"), save_zarr(make_reference(), tmp_path / "cells.zarr")
    assert len({summarise_reference(Reference(path=str(path)), Genes()).fingerprint() for path in paths}) == 1


def test_a_change_or_damage_within_a_zarr_store_is_noticed(tmp_path):
    path = save_zarr(stained(), tmp_path / "a.zarr")
    before = stamp(source_files(path))
    truncate(path / "X/data/0")
    assert stamp(source_files(path)) != before
    assert f"{path} is truncated, damaged" in refusal(ingest, tmp_path, path)


def test_a_spatial_experiment_gives_its_samples_with_their_images(tmp_path):
    store = ingest_samples(tmp_path, R_OBJECTS / "spatial_experiment.rds")
    assert store.names == ["left", "right"]
    np.testing.assert_array_equal(stored_counts(store, "right").loc[R_COUNTS.index[24:]], R_COUNTS[24:])
    assert store["left"].spots().set_index("barcode").loc["cell7"].tolist() == [400, 300]
    image = store["left"].image()
    assert (image.pixels.shape, image.scale, store["right"].image()) == ((40, 60, 3), 0.05, None)
    assert np.argwhere(image.pixels[..., 1] == 0)[[0, -1]].tolist() == [[0, 30], [9, 59]]


def test_a_seurat_object_of_one_slide_is_one_section_named_after_its_image(tmp_path):
    assert ingest_samples(tmp_path, R_OBJECTS / "visium_v2.rds").names == ["left"]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("a.loom", "is a loom file"),
        ("a.RData", "is a workspace of R"),
        ("a.tar.gz", "is an archive"),
        ("a.tissue.gef", "is Stereo-seq's output"),
        ("counts.csv.gz", "is a table"),
        ("run/experiment.xenium", "is Xenium's output"),
        ("run/Lung_exprMat_file.csv", "is CosMx's output"),
        ("run/cell_by_gene.csv", "is MERSCOPE's output"),
        ("run/.zgroup", "no AnnData, and no SpatialData with a table"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, kind):
    write_run(tmp_path / "run", SLIDE, positions=None)
    (tmp_path / name).write_text("{}")
    assert kind in refusal(ingest, tmp_path, tmp_path / name.partition("/")[0])


@pytest.mark.skipif(bool(find_spec("spatialdata")), reason="the extra is installed")
def test_a_spatialdata_store_names_the_extra_that_it_needs(tmp_path):
    table = save_zarr(as_anndata(SLIDE), tmp_path / "a.zarr/tables/table")
    (table / ".zattrs").write_text('{"region": "spots"}')
    (tmp_path / "a.zarr/.zgroup").write_text('{"zarr_format": 2}')
    assert 'pip install ".[spatialdata]"' in refusal(ingest, tmp_path, tmp_path / "a.zarr")


def test_destriped_counts_are_rounded_although_all_are_small(tmp_path):
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.15, (12, 400))
    factors = rng.lognormal(0, 0.25, (12, 8))  # of each cell's bins
    values = np.take_along_axis(factors, rng.integers(0, 8, counts.shape), axis=1) * counts
    path = save(ad.AnnData(values, obsm={"spatial": SLIDE.xy}), tmp_path / "cells.h5ad")
    assert "set spots.round_counts: true" in refusal(ingest, tmp_path, path)
    assert stored_counts(ingest(tmp_path, path, round_counts=True)).to_numpy().sum() == np.rint(values).sum()


@pytest.mark.parametrize("base", [2, np.e, 10])
@pytest.mark.parametrize("storage", STORAGES)
def test_logarithms_of_some_genes_are_neither_rounded_nor_offered_it(tmp_path, base, storage):
    logs = np.log1p(1e4 * SLIDE.counts / SLIDE.counts.sum(axis=1, keepdims=True)) / np.log(base)
    path = save(as_anndata(SLIDE.but(counts=logs).take(genes=slice(10, None)), storage), tmp_path / "a.h5ad")
    assert "round_counts" not in refusal(ingest, tmp_path, path)
    assert "look normalised" in refusal(ingest, tmp_path, path, round_counts=True)

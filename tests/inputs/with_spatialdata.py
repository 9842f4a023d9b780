"""Stores that spatialdata itself writes, with spatialdata-io's layouts. Run by `make test-spatialdata`."""

import json

import anndata as ad
import numpy as np
import pandas as pd
import PIL.Image
import pytest
import shapely
from geopandas import GeoDataFrame
from spatialdata import SpatialData
from spatialdata.models import Image2DModel, Labels2DModel, PointsModel, ShapesModel, TableModel
from spatialdata.transformations import Affine, Identity, Scale, Translation

from benchmarks.runs import CPU
from spotatlas.config import parse_settings
from spotatlas.runtime.in_process import InProcessRun
from tests.inputs.builders import (
    as_anndata,
    assert_holds,
    ingest,
    ingest_samples,
    make_reference,
    make_slide,
    refusal,
    save,
    save_zarr,
    write_run,
)

# SpatialData and zarr warn of their own plans; one of ours is still an error.
pytestmark = pytest.mark.filterwarnings("ignore", "error:::spotatlas", "error:::tests")

XY = np.array([(1000 + 500 * (i % 4), 500 + 400 * (i // 4)) for i in range(12)], float)
SLIDE = make_slide(n_genes=80).but(xy=XY)
AXES = ("x", "y")


def stain(at, shape=(300, 400)):
    """White, and red round these pixels alone, so that any shift, flip or swap shows."""
    pixels = np.full((*shape, 3), 255, np.uint8)
    for x, y in at.astype(int):
        pixels[y - 6 : y + 7, x - 6 : x + 7] = (255, 0, 0)
    return pixels


def image(pixels, scale_factors=None, **systems):
    return Image2DModel.parse(
        pixels.transpose(2, 0, 1), dims=("c", "y", "x"), transformations=systems, scale_factors=scale_factors
    )


def table(slide, regions, instances):
    data = as_anndata(slide)
    data.obs["region"], data.obs["instance"] = pd.Categorical(np.resize(regions, 12)), instances
    data.obsm["spatial"] = 0 * slide.xy  # of no use in several of the readers
    return TableModel.parse(
        data, region=list(data.obs["region"].unique()), region_key="region", instance_key="instance"
    )


def visium(name, slide):
    small = Scale([0.1, 0.1], AXES)
    systems = {name: Identity(), f"{name}_downscaled_lowres": small}
    spots = ShapesModel.parse(slide.xy[::-1], geometry=0, radius=50, index=np.arange(12)[::-1], transformations=systems)
    picture = image(stain(slide.xy / 10), **{f"{name}_downscaled_lowres": Identity()})
    return {name: spots, f"{name}_lowres_image": picture, "table": table(slide, [name], np.arange(12))}


def write(folder, elements):
    SpatialData.init_from_elements(elements).write(folder / "store.zarr")
    return folder / "store.zarr"


def assert_on_stain(section):
    picture = section.image()
    x, y = (section.spots()[["x", "y"]].to_numpy() * picture.scale).astype(int).T
    assert np.abs(picture.pixels[y, x] - np.array([255, 0, 0])).max() < 40


def test_four_formats_give_the_same_atlas_with_the_spots_on_their_stain(tmp_path):
    pixels, factors = stain(XY / 10), {"tissue_lowres_scalef": 0.1, "spot_diameter_fullres": 100}
    run = write_run(tmp_path / "run", SLIDE)
    PIL.Image.fromarray(pixels).save(run / "spatial/tissue_lowres_image.png")
    (run / "spatial/scalefactors_json.json").write_text(json.dumps(factors))
    section = as_anndata(SLIDE)
    section.uns["spatial"] = {"S": {"images": {"lowres": pixels}, "scalefactors": factors}}
    paths = run, save(section, tmp_path / "a.h5ad"), save_zarr(section, tmp_path / "a.zarr")
    reference, atlases = {"path": str(save(make_reference(), tmp_path / "cells.h5ad")), "method": "means"}, []
    for number, path in enumerate([*paths, write(tmp_path, visium("S", SLIDE))]):
        (sheet := tmp_path / "sheet.csv").write_text(f"section,path\nS,{path}\n")
        config = {"samples": str(sheet), "reference": reference, "mapping": {"cells_per_spot": 8, "max_steps": 10}}
        InProcessRun(parse_settings(config), tmp_path / str(number)).up_to_merge(CPU)
        atlases.append(ad.read_h5ad(tmp_path / f"{number}/atlas.h5ad"))
    for atlas in atlases:
        assert atlas.obs_names.tolist() == atlases[0].obs_names.tolist()
        for key, values in atlases[0].obsm.items():
            np.testing.assert_array_equal(atlas.obsm[key], values)
        np.testing.assert_array_equal(atlas.obsm["spatial"], XY)
        np.testing.assert_array_equal(atlas.uns["spatial"]["S"]["images"]["lowres"], pixels)
        assert {key: atlas.uns["spatial"]["S"]["scalefactors"][key] for key in factors} == pytest.approx(factors)


def test_each_region_of_a_joined_store_is_a_section(tmp_path):
    slides = {"A": SLIDE, "B": make_slide(1, n_genes=80).but(xy=XY + 300)}
    parts = {name: visium(name, slide) for name, slide in slides.items()}
    joined = ad.concat({name: part["table"] for name, part in parts.items()}, index_unique="_", merge="same")
    joined = TableModel.parse(joined, region=["A", "B"], region_key="region", instance_key="instance")
    path = write(tmp_path, parts["A"] | parts["B"] | {"table": joined})
    assert "Set `samples` to the store" in refusal(ingest, tmp_path, path)
    store = ingest_samples(tmp_path, path)
    for name, slide in slides.items():
        assert_holds(store, slide, name, suffix=f"_{name}")
        assert_on_stain(store[name])


def test_polygons_in_micrometres_lie_on_a_turned_pyramid_as_with_xenium(tmp_path):
    names = [f"cell-{i}" for i in range(12)]
    outlines = GeoDataFrame(geometry=shapely.buffer(shapely.points(XY / 4), 5), index=names)[1:]
    turned = Affine(np.array([[0, 2, 100], [-2, 0, 2400], [0, 0, 1]]), AXES, AXES)
    in_pixels = np.column_stack([(2400 - XY[:, 1]) / 2, (XY[:, 0] - 100) / 2])
    elements = {
        "cell_boundaries": ShapesModel.parse(outlines, transformations={"global": Scale([4, 4], AXES)}),
        "he_image": image(stain(in_pixels, (1400, 1100)), [2, 2], **{"global": turned}),
        "morphology": image(np.zeros((2000, 3000, 1), np.uint16), **{"global": Identity()}),
        "table": table(SLIDE, ["cell_boundaries"], names),
    }
    store = ingest(tmp_path, write(tmp_path, elements))
    assert_on_stain(store["S"])
    np.testing.assert_allclose(store["S"].spots()[["x", "y"]], 2 * in_pixels[1:])
    assert store.excluded.to_numpy().tolist() == [["S", SLIDE.barcodes[0], "the store has no shape for it"]]


def test_labels_of_several_fields_of_view_make_one_section_as_with_cosmx(tmp_path):
    elements, local = {}, np.array([(10 + 15 * (i // 2), 20 + 5 * (i // 2)) for i in range(12)])
    for field in range(2):
        labels = np.zeros((100, 100), np.uint32)
        for label, (x, y) in enumerate(local[field::2], start=1):
            labels[y - 2 : y + 2, x - 3 : x + 3] = label
        systems = {str(field): Identity(), "global": Translation([100 * field, 0], AXES)}
        elements[f"{field}_labels"] = Labels2DModel.parse(labels, dims=("y", "x"), transformations=systems, chunks=32)
    elements["table"] = table(SLIDE, list(elements), np.arange(12) // 2 + 1)
    assert_holds(ingest(tmp_path, write(tmp_path, elements)), SLIDE.but(xy=local + [[0, 0], [100, 0]] * 6))


def test_one_of_several_tables_is_chosen_by_its_path_or_its_bin_size(tmp_path):
    elements = {"bins": PointsModel.parse(XY), "square_008um": table(SLIDE, ["bins"], np.arange(12))}
    other = make_slide(1, n_genes=80).but(xy=XY)
    path = write(tmp_path, elements | {"bin50_table": table(other, ["bins"], np.arange(12))})
    assert f"Give one as the path, as {path}/tables/bin50_table" in refusal(ingest, tmp_path, path)
    assert_holds(ingest(tmp_path, path / "tables/bin50_table"), other)
    assert_holds(ingest(tmp_path, path, hd_bin_um=8), SLIDE)

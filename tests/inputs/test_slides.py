"""Runs that hold several slides or segmented cells, Seurat's sections, and files that do not belong together."""

import gzip
import json
import shutil

import h5py
import numpy as np
import pandas as pd
import PIL.Image
import pytest

from benchmarks.runs import CPU
from spotatlas.atlas.reader import AtlasFile
from spotatlas.config import parse_settings
from spotatlas.inputs.platforms import rds
from spotatlas.inputs.platforms.table import source_files
from spotatlas.inputs.r_objects.values import RValue
from spotatlas.inputs.tables.section_table import read_section_table
from spotatlas.plan.selection import Selection
from spotatlas.runtime.declarations import UserFiles
from spotatlas.runtime.in_process import InProcessRun
from spotatlas.store.sections import SectionStore
from tests.inputs.builders import (
    R_COUNTS,
    R_OBJECTS,
    Slide,
    as_anndata,
    assert_holds,
    combine,
    ingest,
    make_slide,
    refusal,
    save,
    stored_counts,
    symbols,
    write_run,
)

AT = np.arange(40)
BARCODES = np.array([f"{i:016b}".replace("0", "A").replace("1", "C") + "-1" for i in AT], dtype=object)
GRID = np.column_stack([2000 + AT % 8 * 300, 1500 + AT // 8 * 300]).astype(float)
SLIDES = {
    name: make_slide(seed, 40).but(barcodes=BARCODES, xy=GRID + 37 * seed).take(slice(seed, None))
    for seed, name in enumerate(["liver", "007", "kidney"])
}
SLIDE = SLIDES["liver"]


def stacked(rename=lambda barcode, number: barcode.replace("-1", f"-{number}"), slides=SLIDES):
    parts = list(slides.values())
    barcodes = [rename(barcode, number) for number, part in enumerate(parts, 1) for barcode in part.barcodes]
    counts, xy, in_tissue = (
        np.concatenate([getattr(part, key) for part in parts]) for key in ("counts", "xy", "in_tissue")
    )
    return Slide(counts, np.array(barcodes), SLIDE.symbols, SLIDE.ids, xy, in_tissue)


@pytest.fixture
def aggr(tmp_path, monkeypatch):
    """Three runs, and their aggregate."""
    monkeypatch.chdir(tmp_path)
    outs = write_run(tmp_path / "aggr/outs", stacked(), image=None)
    (outs / "spatial/tissue_positions.csv").rename(outs / "aggr_tissue_positions.csv")
    for shade, (name, slide) in enumerate(SLIDES.items()):
        spatial = write_run(tmp_path / name, slide) / "spatial"
        PIL.Image.new("RGB", (60, 40), shade).save(spatial / "tissue_lowres_image.png")
        shutil.copytree(spatial, outs / "spatial" / name, ignore=shutil.ignore_patterns("*.csv"))
    libraries = {"library_id": list(SLIDES), "molecule_h5": "/gone/molecule_info.h5", "age": [30, 41, 52]}
    pd.DataFrame(libraries).to_csv(outs / "aggregation.csv", index=False)
    pd.DataFrame(np.random.default_rng(0).gamma(1, 1, (60, 3)), symbols(60)).add_prefix("T").to_csv("signatures.csv")
    return outs


def run_of(folder, samples, **config):
    if not isinstance(samples, str):
        pd.DataFrame(samples).to_csv(folder / "samples.csv", index=False)
        samples = "samples.csv"
    mapping = {"cells_per_spot": 8, "device": "cpu", "max_steps": 3}
    config |= {"samples": samples, "reference": {"signatures": "signatures.csv"}, "mapping": mapping}
    run = InProcessRun(parse_settings(config), folder / "results")
    run.plan()
    return run


def store_of(*args, **config):
    return SectionStore(run_of(*args, **config).results / "work/sections/index.json")


def contents(store):
    """A stored file is named after all that it holds."""
    return [store[name].path.name for name in store.names], store.warnings


OWN_RUNS = {"section": list(SLIDES), "path": list(SLIDES), "age": [30, 41, 52]}


@pytest.mark.parametrize(
    "samples", ["aggr", {"section": ["all"], "path": "aggr/outs"}, OWN_RUNS | {"path": "aggr"}], ids=str
)
def test_an_aggregate_gives_the_sections_of_its_runs(tmp_path, aggr, samples):
    run = run_of(tmp_path, samples)
    assert contents(SectionStore(run.results / "work/sections/index.json")) == contents(store_of(tmp_path, OWN_RUNS))
    assert source_files("aggr") == sorted(str(file.relative_to(tmp_path)) for file in aggr.rglob("*.*"))


@pytest.mark.slow
def test_an_aggregate_gives_the_atlas_of_its_runs(tmp_path, aggr):
    atlases = []
    for samples in ("aggr", OWN_RUNS):
        run = run_of(tmp_path, samples)
        run.signatures(CPU), run.fit(CPU), run.merge()
        atlas = AtlasFile(run.results / "atlas.h5ad")
        atlases.append(atlas.obs.join(atlas.read("obsm/proportions")).assign(x=atlas.coordinates[:, 0]))
        shutil.rmtree(run.results)
    pd.testing.assert_frame_equal(*atlases, check_exact=True)
    assert atlases[0].groupby("section", observed=True)["age"].first().to_dict() == {
        "liver": 30,
        "007": 41,
        "kidney": 52,
    }


def test_an_aggregate_from_geo_is_split_and_takes_exclusions_by_either_barcode(tmp_path, aggr):
    write_run(tmp_path / "geo", stacked(), prefix="GSE1_", gz=True, image=None)
    (tmp_path / "geo/GSE1_tissue_positions.csv.gz").rename(tmp_path / "geo/GSE1_aggr_tissue_positions.csv.gz")
    (tmp_path / "geo/GSE1_aggregation.csv.gz").write_bytes(gzip.compress((aggr / "aggregation.csv").read_bytes()))
    for file in (aggr / "spatial/007").iterdir():
        shutil.copy(file, tmp_path / f"geo/GSM2_007_{file.name}")
    (tmp_path / "out.csv").write_text(f"section,barcode\n007,{BARCODES[1]}\n007,{BARCODES[2].replace('-1', '-2')}")
    store = store_of(tmp_path, "geo", spots={"exclude": "out.csv", "exclude_sections": "kidney"})
    assert_holds(store, SLIDES["007"].take(slice(2, None)), "007")
    assert (store.names, store.warnings, store["liver"].image()) == (["liver", "007"], [], None)
    assert store["007"].image().pixels[0, 0, 0] == 1


def test_an_aggregate_takes_nuclei_by_its_own_barcodes_and_loses_no_column(tmp_path, aggr):
    (aggr / "aggregation.csv").write_text("library_id,section\nliver,front\n007,back\nkidney,back")
    rows = [f"liver,{BARCODES[3]},4", f"007,{BARCODES[3].replace('-1', '-2')},5", f"Kidney,{BARCODES[3]},6"]
    (tmp_path / "nuclei.csv").write_text("\n".join(["section,barcode,count", *rows]))
    run = run_of(tmp_path, "aggr", nuclei={"path": "nuclei.csv"})
    spots = Selection.load(run.results / "work/selection.npz").spots.dropna(subset="nuclei")
    assert spots[["section", "barcode", "nuclei"]].to_numpy().tolist() == [
        ["liver", BARCODES[3], 4],
        ["007", BARCODES[3], 5],
    ]
    assert f"The first is 'Kidney {BARCODES[3]}'" in (run.results / "plan.txt").read_text()
    assert UserFiles(run.settings).sheet["original_section"] == ["front", "back", "back"]


def test_libraries_that_do_not_fit_the_sheet_or_the_matrix_are_named(tmp_path, aggr):
    store = store_of(tmp_path, {"section": ["kidney", "other", "liver"], "path": ["aggr", "007", "aggr"]})
    assert store.names == ["kidney", "other", "liver"]
    assert "the library '007' has no row in the sample sheet" in store.warnings[0]
    assert "Did you mean 'liver'?" in refusal(run_of, tmp_path, {"section": ["Liver", "007"], "path": "aggr"})
    assert "would name two sections" in refusal(run_of, tmp_path, {"section": ["a", "007"], "path": ["aggr", "007"]})
    assert "no matrix with an aggregation.csv" in refusal(run_of, tmp_path, "liver")
    with h5py.File(aggr / "filtered_feature_bc_matrix.h5", "r+") as file:
        file.attrs["library_ids"] = np.array(sorted(SLIDES), dtype="S")
    assert "has its rows in another order" in refusal(run_of, tmp_path, "aggr")
    (aggr / "aggregation.csv").write_text("library_id\nliver\nkidney\n")
    assert "lists 2 libraries, but the barcodes" in refusal(run_of, tmp_path, "aggr")
    (aggr / "aggregation.csv").unlink()
    assert "put aggregation.csv beside the matrix" in refusal(ingest, tmp_path, aggr)


@pytest.mark.parametrize("form", ["{}_{}", "S{1}_{0}", "{}-{}"])
def test_slides_on_top_of_each_other_are_refused(tmp_path, form):
    path = save(as_anndata(stacked(form.format)), tmp_path / "merged.h5ad")
    assert "holds several slides" in refusal(ingest, tmp_path, path)


@pytest.mark.parametrize("sign", ["side by side", "column", "same places", "shifted"])
def test_slides_that_may_be_several_get_a_warning(tmp_path, sign):
    step = {"side by side": 5000, "column": 5000, "same places": 0, "shifted": 41}[sign]
    adata = as_anndata(
        stacked(slides={name: make_slide(name, 40).but(barcodes=BARCODES, xy=GRID + step * name) for name in (0, 1)})
    )
    if sign != "side by side":
        adata.obs_names = [f"spot{row}" for row in range(80)]
    if sign == "column":
        adata.obs["orig.ident"] = np.repeat(["a", "b"], 40)
    (warning,) = ingest(tmp_path, save(adata, tmp_path / "merged.h5ad")).warnings
    assert "seems to hold several slides" in warning


def segmented_run(outs, slide, **layout):
    slide = slide.but(barcodes=np.array([f"cellid_{7 + row:09d}-1" for row in range(len(slide.xy))]))
    folder = write_run(outs / "segmented_outputs", slide, positions=None, **layout)
    for file in folder.glob("*_bc_*"):
        file.rename(folder / file.name.replace("_bc_", "_cell_"))
    # A square with many corners on one side.
    ring = np.array([[-8, -8], [8, -8], *([8, y] for y in range(-7, 8)), [8, 8], [-8, 8], [-8, -8]])
    cells = [
        {"geometry": {"type": "Polygon", "coordinates": [(ring + xy).tolist()]}, "properties": {"cell_id": 7 + row}}
        for row, xy in enumerate([*slide.xy, [1, 1]])
    ]
    for name in ("cell_segmentations", "graphclust_annotated_cell_segmentations", "nucleus_segmentations"):
        features = cells[::-1] if name == "cell_segmentations" else []
        (folder / f"{name}.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    (folder / "spatial/scalefactors_json.json").write_text('{"tissue_lowres_scalef": 0.05, "microns_per_pixel": 0.27}')
    return slide


@pytest.mark.parametrize("matrix", ["h5", "mtx"])
def test_segmented_cells_lie_at_the_centres_of_their_outlines(tmp_path, matrix):
    outs = tmp_path / "run/outs"
    write_run(outs / "binned_outputs/square_008um", SLIDES["007"], positions="parquet")
    assert "has no segmented_outputs" in refusal(ingest, tmp_path, outs, segmented=True)
    cells = segmented_run(outs, SLIDE, matrix=matrix)
    for path in (outs.parent, outs / "segmented_outputs"):
        store = ingest(tmp_path, {"S": path, "spots": write_run(tmp_path / "spots", SLIDES["kidney"])}, segmented=True)
        assert_holds(store, cells)
        assert (store["S"].image().scale, store["S"].microns_per_pixel(), store.warnings) == (0.05, 0.27, [])
    assert_holds(ingest(tmp_path, outs), SLIDES["007"])
    outlines = outs / "segmented_outputs/cell_segmentations.geojson"
    assert str(outlines) in source_files(outs.parent)
    for text in (
        outlines.read_text()[:500],
        "[]",
        '{"features": [{"geometry": {"coordinates": 3}, "properties": {"cell_id": 1}}]}',
    ):
        outlines.write_text(text)
        assert "cell_segmentations.geojson is truncated" in refusal(ingest, tmp_path, outs, segmented=True)


def assert_seurat_slide(store, name, rows):
    spots = store[name].spots().set_index("barcode").loc[R_COUNTS.index[rows]]
    np.testing.assert_array_equal(stored_counts(store, name).loc[spots.index], R_COUNTS[rows])
    np.testing.assert_array_equal(spots, np.column_stack([300 + AT[:24] % 6 * 100, 200 + AT[:24] // 6 * 100]))
    image = store[name].image()
    assert (image.pixels.shape, image.pixels[0, 0].tolist(), image.scale) == ((40, 60, 3), [204, 51, 102], 0.05)
    assert (store[name].spot_diameter(), store.warnings) == (55, [])


@pytest.mark.parametrize("file", ["visium_v1.rds", "visium_v2.rds"])
def test_a_seurat_object_is_a_section(tmp_path, file):
    assert_seurat_slide(ingest(tmp_path, R_OBJECTS / file), "S", slice(24))
    assert source_files(R_OBJECTS / file) == [str(R_OBJECTS / file)]


def test_seurat_before_it_recorded_the_orientation_called_the_row_x(tmp_path):
    content = gzip.decompress((R_OBJECTS / "visium_v2.rds").read_bytes())
    (tmp_path / "old.rds").write_bytes(content.replace(b"coords_x_orientation", b"an_attribute_of_none"))
    positions = rds._positions(RValue.read(tmp_path / "old.rds")["images"].entry("left"))
    assert positions.loc["cell0"].to_dict() == {"y": 300, "x": 200}


def test_a_merged_seurat_object_gives_a_section_for_each_image(tmp_path, aggr):
    store = store_of(tmp_path, str(R_OBJECTS / "visium_merged.rds"))
    assert_seurat_slide(store, "left", slice(24))
    assert_seurat_slide(store, "right", slice(24, 48))
    assert "seems to hold several slides" in ingest(tmp_path, R_OBJECTS / "visium_merged.rds").warnings[0]
    assert "has no positions" in refusal(ingest, tmp_path, R_OBJECTS / "split_layers.rds")


@pytest.mark.parametrize("name", ["matrix", "raw_feature_bc_matrix", "h5ad"])
def test_another_sections_positions_get_a_warning_and_every_dropped_spot_is_listed(tmp_path, name):
    slide = SLIDE.but(in_tissue=(AT >= 28).astype(int))
    if name == "h5ad":
        (adata := as_anndata(slide)).obs["in_tissue"] = slide.in_tissue
        path = save(adata, tmp_path / "section.h5ad")
    else:
        path = write_run(tmp_path / "geo", slide, prefix="GSM1_", matrix="mtx")
        (path / "GSM1_matrix.mtx").rename(path / f"GSM1_{name}.mtx")
    store = ingest(tmp_path, path)
    assert_holds(store, SLIDE.take(slice(28, None)))
    assert store.excluded["barcode"].tolist() == BARCODES[:28].tolist()
    assert "puts 28 spots outside the tissue, although" in store.warnings[-1]


def test_a_few_rich_spots_outside_the_tissue_get_a_warning(tmp_path):
    path = write_run(tmp_path / "geo", SLIDE.but(in_tissue=(AT >= 8).astype(int)), prefix="GSM1_", matrix="mtx")
    assert "puts 8 spots outside the tissue, although" in ingest(tmp_path, path).warnings[0]


def test_bare_glass_in_a_raw_matrix_is_no_loss(tmp_path):
    slide = SLIDE.but(in_tissue=(AT >= 28).astype(int), counts=SLIDE.counts // np.where(AT >= 28, 1, 8)[:, None])
    store = ingest(tmp_path, write_run(tmp_path / "run", slide, kind="raw"))
    assert (len(store.excluded), store.warnings) == (0, [])


def test_positions_with_more_tissue_than_the_matrix_get_a_warning(tmp_path):
    run = write_run(tmp_path / "run", SLIDE)
    write_run(run, SLIDE.take(slice(25)), positions=None)
    assert "puts 15 spots in the tissue that" in ingest(tmp_path, run).warnings[0]


def stain(side, xy=GRID):
    """A slide 6,000 pixels wide, with a dark square under each spot."""
    pixels, reach = np.full((side, side, 3), 240, np.uint8), side // 50
    for x, y in (xy * side / 6000).astype(int):
        pixels[y - reach : y + reach, x - reach : x + reach] = 60
    return pixels


@pytest.mark.parametrize("container", ["run", "h5ad"])
@pytest.mark.parametrize(
    ("size", "pixels", "message"),
    [
        ("lowres", (600,), None),
        ("hires", (2000,), None),
        ("lowres", (2000,), "shown at the hires scale"),
        ("hires", (600,), "shown at the lowres scale"),
        ("lowres", (200,), "of its spots lie outside"),
        ("lowres", (600, GRID + np.array([0, 2800])), "its spots lie beside the tissue"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_spots_lie_on_their_tissue_or_a_warning_says_why_not(tmp_path, container, size, pixels, message):
    factors = {"tissue_lowres_scalef": 0.1, "tissue_hires_scalef": 1 / 3}
    if container == "run":
        path = write_run(tmp_path / "run", SLIDE, image=None)
        PIL.Image.fromarray(stain(*pixels)).save(path / f"spatial/tissue_{size}_image.png", compress_level=1)
        (path / "spatial/scalefactors_json.json").write_text(json.dumps(factors))
    else:
        (adata := as_anndata(SLIDE)).uns["spatial"] = {"S": {"images": {size: stain(*pixels)}, "scalefactors": factors}}
        path = save(adata, tmp_path / "section.h5ad")
    store = ingest(tmp_path, path)
    assert [message in warning for warning in store.warnings] == ([True] if message else [])
    if not message or "shown at" in message:
        x, y = (GRID * store["S"].image().scale).astype(int).T
        assert (store["S"].image().pixels[y, x] < 70).all()


@pytest.fixture
def one_file(tmp_path, aggr):
    adata = combine(SLIDES)
    adata.X[-1, 0] = 0.5  # a fault in kidney, which is left out
    save(adata, tmp_path / "all.h5ad")

    def plan(table, exclude="kidney", **config):
        (tmp_path / "clinic.csv").write_text(table)
        return run_of(tmp_path, "all.h5ad", section_table="clinic.csv", spots={"exclude_sections": exclude}, **config)

    return plan


def test_a_section_table_describes_the_sections_and_decides_no_fit(tmp_path, one_file):
    run = one_file("Section;Age;Stage;cells_per_spot\n007;41;II;7,5\nliver;30;I;\nspleen;9;I;\nkidney;1;I;")
    sheet = pd.DataFrame(UserFiles(run.settings).sheet).set_index("section")
    assert sheet.loc["007", ["Age", "Stage", "cells_per_spot"]].tolist() == [41, "II", 7.5]
    made = json.loads((run.results / "plan.json").read_text())
    assert made["assays"][0]["sections"] == ["liver", "007"]
    assert "no section is named 'spleen'" in made["warnings"][0]
    one_file("section,Stage\nliver,IV\n007,")
    assert json.loads((run.results / "plan.json").read_text())["chunks"] == made["chunks"]


@pytest.mark.parametrize(
    ("table", "exclude", "message"),
    [
        ("section,age\nLiver,1\n007,2", "kidney", "no row for the section 'liver'. Did you mean 'Liver'?"),
        ("section,age\nliver,1\n7,2", "kidney", "no row for the section '007'. Its other rows are '7'"),
        ("section,age\nliver,1\n007,2\nliver,3", "kidney", "line 4: section 'liver' is listed more than once"),
        ("section,Assay\nliver,HD\n007,HD", "kidney", "the column 'assay' would decide a fit"),
        ("slide,age\nliver,1\n007,2", "kidney", "has no column 'section'"),
        ("section\nliver\n007\nkidney", "Kidney", "exclude_sections names 'Kidney', which is no section. Did you"),
        ("section\nliver\n007", list(SLIDES), "exclude_sections lists every section"),
    ],
)
def test_names_that_do_not_fit_the_sections_are_refused(one_file, table, exclude, message):
    assert message in refusal(one_file, table, exclude)


def test_a_section_of_the_sheet_that_a_table_of_images_lacks_is_named(tmp_path, aggr):
    sheet = {"section": list(SLIDES), "path": list(SLIDES)}
    (tmp_path / "images.csv").write_text("section,image_path\nliver,a.tif\nkidney,")
    message = refusal(lambda: run_of(tmp_path, sheet, section_table="images.csv"))
    assert "no row for the section '007'" in message


def test_a_fault_in_a_table_by_another_key_is_not_taken_for_a_missing_column(tmp_path):
    (table := tmp_path / "clinic.csv").write_text("Sample,age\nliver,1,stray")
    assert "line 2: 'stray'" in refusal(read_section_table, str(table), section_key="sample")


def test_an_excluded_section_of_a_sheet_is_not_read(tmp_path, aggr):
    store = store_of(tmp_path, OWN_RUNS | {"path": ["liver", "lost", "kidney"]}, spots={"exclude_sections": ["007"]})
    assert store.names == ["liver", "kidney"]

import shutil

import numpy as np
import PIL.Image
import pytest

from spotatlas.config.limits import MAX_GENES
from spotatlas.inputs.platforms.table import source_files
from tests.inputs.builders import assert_holds, ingest, make_slide, refusal, truncate, write_run

SLIDE = make_slide()


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"matrix": "mtx"},
        {"positions": "list"},
        {"positions": "list with header"},
        {"positions": "bare"},
        {"positions": "parquet"},
        {"prefix": "GSM1_A1_"},
        {"prefix": "GSM1_A1_", "gz": True, "positions": "parquet"},
        {"prefix": "GSM1_A1.", "gz": True, "matrix": "mtx", "positions": "list"},
    ],
    ids=str,
)
def test_every_layout_gives_the_same_section(tmp_path, layout):
    store = ingest(tmp_path, write_run(tmp_path / "run [1] (a)", SLIDE, **layout))
    assert_holds(store, SLIDE)
    assert store["S"].genes()["id"].tolist() == SLIDE.ids.tolist()
    assert store["S"].obs().to_dict("list") == {
        "array_row": (SLIDE.xy[:, 1] // 100).tolist(),
        "array_col": (SLIDE.xy[:, 0] // 100).tolist(),
    }
    image = store["S"].image()
    assert (image.pixels.shape, image.pixels[0, 0].tolist(), image.scale) == ((40, 60, 3), [200, 30, 90], 0.05)
    assert (store["S"].spot_diameter(), store.warnings) == (89.5, [])


@pytest.mark.parametrize(
    "path", ["", "outs", "outs/filtered_feature_bc_matrix", "outs/filtered_feature_bc_matrix/matrix.mtx.gz"]
)
def test_any_level_of_a_run_can_be_the_path(tmp_path, path):
    write_run(tmp_path / "run/outs", SLIDE, matrix="mtx", gz=True)
    assert_holds(ingest(tmp_path, tmp_path / "run" / path), SLIDE)
    assert source_files(tmp_path / "run" / path) == sorted(map(str, (tmp_path / "run").rglob("*.gz")))


def test_source_files_of_a_missing_or_empty_path_are_none(tmp_path):
    assert [source_files(tmp_path / name) for name in ("", "absent", "absent.h5ad", "x" * 300)] == [[]] * 4


@pytest.mark.parametrize("matrix", ["h5", "mtx"])
def test_a_raw_matrix_gives_the_spots_in_the_tissue(tmp_path, matrix):
    run = write_run(tmp_path / "run", SLIDE.but(in_tissue=np.arange(12) % 2), kind="raw", matrix=matrix)
    assert_holds(ingest(tmp_path, run), SLIDE.take(slice(1, None, 2)))


def test_the_filtered_matrix_is_preferred_and_other_files_are_ignored(tmp_path):
    run = write_run(tmp_path / "run", make_slide(1), kind="raw")
    write_run(run, SLIDE, matrix="mtx")
    for name in ("molecule_info.h5", "raw_probe_bc_matrix.h5", "._filtered_feature_bc_matrix.h5"):
        (run / name).write_text("not a matrix")
    assert_holds(ingest(tmp_path, run), SLIDE)


@pytest.mark.parametrize("given", ["", "filtered_feature_cell_matrix.h5"])
def test_segmented_cells_are_read_only_on_request(tmp_path, given):
    folder = write_run(tmp_path / "segmented_outputs", SLIDE)
    (folder / "filtered_feature_bc_matrix.h5").rename(folder / "filtered_feature_cell_matrix.h5")
    assert "set spots.segmented: true" in refusal(ingest, tmp_path, folder / given)


def test_positions_that_disagree_with_a_filtered_matrix_get_a_warning(tmp_path):
    store = ingest(tmp_path, write_run(tmp_path / "run", SLIDE.but(in_tissue=np.arange(12) % 2)))
    assert_holds(store, SLIDE)
    assert "puts 6 spots of the filtered matrix outside the tissue" in store.warnings[0]


@pytest.mark.parametrize("matrix", ["h5", "mtx"])
def test_antibodies_are_left_out(tmp_path, matrix):
    types = ["Antibody Capture"] * 2 + ["Gene Expression"] * 58
    run = write_run(tmp_path / "run", SLIDE, matrix=matrix, types=types)
    assert_holds(ingest(tmp_path, run), SLIDE.take(genes=slice(2, None)))


def test_samples_that_share_a_folder_are_told_apart_by_prefix(tmp_path):
    geo, other = tmp_path / "geo", make_slide(1)
    write_run(geo, SLIDE, prefix="GSM1_S1_", matrix="mtx", gz=True)
    write_run(geo, other, prefix="GSM1_S10_", matrix="mtx", gz=True)
    store = ingest(tmp_path, {"S1": geo / "GSM1_S1_matrix.mtx.gz", "S10": geo / "GSM1_S10_matrix.mtx.gz"})
    assert_holds(store, SLIDE, "S1")
    assert_holds(store, other, "S10")
    assert "several samples" in refusal(ingest, tmp_path, geo)
    (geo / "GSM1_S1_tissue_positions.csv.gz").unlink()
    assert "has no positions" in refusal(ingest, tmp_path, geo / "GSM1_S1_matrix.mtx.gz")


def test_an_hd_run_gives_the_chosen_bin(tmp_path):
    outs, coarse = tmp_path / "run/outs", make_slide(1)
    write_run(outs / "binned_outputs/square_008um", SLIDE, positions="parquet")
    assert_holds(ingest(tmp_path, outs.parent), SLIDE)

    bin16 = write_run(outs / "binned_outputs/square_016um", coarse, positions="parquet")
    (outs / "spatial").mkdir()
    shutil.move(bin16 / "spatial/tissue_lowres_image.png", outs / "spatial")
    store = ingest(tmp_path, outs.parent, hd_bin_um=16)
    assert_holds(store, coarse)
    assert store["S"].image().scale == 0.05
    assert_holds(ingest(tmp_path, bin16), coarse)
    assert "bins of 8, 16 micrometres. Set spots.hd_bin_um" in refusal(ingest, tmp_path, outs)
    assert "but not of 2" in refusal(ingest, tmp_path, outs, hd_bin_um=2)
    assert sum(file.endswith(".h5") for file in source_files(outs.parent)) == 2


def test_a_section_needs_no_image(tmp_path):
    store = ingest(tmp_path, write_run(tmp_path / "run", SLIDE, image=None))
    assert (store["S"].image(), store["S"].spot_diameter(), store.warnings) == (None, None, [])


def test_an_image_without_a_scale_is_reported(tmp_path):
    (write_run(tmp_path / "run", SLIDE) / "spatial/scalefactors_json.json").unlink()
    store = ingest(tmp_path, tmp_path / "run")
    assert store["S"].image() is None
    assert "tissue_lowres_image.png is not shown" in store.warnings[0]


def test_a_hires_image_is_reduced_with_its_scale(tmp_path):
    image = ingest(tmp_path, write_run(tmp_path / "run", SLIDE, image="hires"))["S"].image()
    assert (image.pixels.shape, image.scale) == ((300, 600, 3), 0.05)


def test_an_image_over_the_limit_is_refused(tmp_path):
    run = write_run(tmp_path / "run", SLIDE)
    PIL.Image.new("1", (8001, 8000)).save(run / "spatial/tissue_lowres_image.png")
    assert "tissue_lowres_image.png is over the limit of 64 megapixels" in refusal(ingest, tmp_path, run)


def test_genes_over_the_limit_are_refused(tmp_path):
    wide = SLIDE.take(slice(1), np.zeros(MAX_GENES + 1, dtype=int))
    assert "the limit is 200,000" in refusal(ingest, tmp_path, write_run(tmp_path / "run", wide))


@pytest.mark.parametrize(
    ("layout", "name"),
    [
        ({}, "filtered_feature_bc_matrix.h5"),
        ({"gz": True}, "filtered_feature_bc_matrix.h5.gz"),
        ({"matrix": "mtx"}, "matrix.mtx"),
        ({"matrix": "mtx", "gz": True}, "matrix.mtx.gz"),
        ({"matrix": "mtx", "gz": True}, "features.tsv.gz"),
        ({"matrix": "mtx", "gz": True}, "barcodes.tsv.gz"),
        ({"gz": True}, "tissue_positions.csv.gz"),
        ({"positions": "parquet"}, "tissue_positions.parquet"),
        ({}, "scalefactors_json.json"),
        ({}, "tissue_lowres_image.png"),
    ],
)
def test_a_truncated_file_is_named_and_earlier_results_stay(tmp_path, layout, name):
    run = write_run(tmp_path / "run", SLIDE, **layout)
    ingest(tmp_path, run)
    before = {file: file.read_bytes() for file in (tmp_path / "store").iterdir()}
    truncate(next(run.rglob(name)))
    message = refusal(ingest, tmp_path, {"new": write_run(tmp_path / "new", make_slide(1)), "S": run})
    assert f"{name} is truncated" in message
    assert {file: file.read_bytes() for file in (tmp_path / "store").iterdir()} == before


def test_mtx_files_that_do_not_belong_together_are_named(tmp_path):
    folder = write_run(tmp_path / "run", SLIDE, matrix="mtx") / "filtered_feature_bc_matrix"
    (folder / "barcodes.tsv").write_text("AAAC-1\n")
    assert "60 genes x 12 barcodes, but features.tsv has 60 lines and barcodes.tsv has 1" in refusal(
        ingest, tmp_path, folder
    )
    (folder / "features.tsv").unlink()
    assert "its features.tsv is missing" in refusal(ingest, tmp_path, folder)


def test_a_barcode_without_a_position_is_named_and_can_be_excluded(tmp_path):
    run = write_run(tmp_path / "run", SLIDE)
    positions = run / "spatial/tissue_positions.csv"
    positions.write_text("".join(positions.read_text().splitlines(keepends=True)[:-1]))
    assert f"no position for 1 barcode of 12 ('{SLIDE.barcodes[0]}')" in refusal(ingest, tmp_path, run)
    (tmp_path / "exclude.csv").write_text(f"section,barcode\nS,{SLIDE.barcodes[0]}")
    assert_holds(ingest(tmp_path, run, exclude=str(tmp_path / "exclude.csv")), SLIDE.take(slice(1, None)))

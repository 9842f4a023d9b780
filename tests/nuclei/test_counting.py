import numpy as np
import pandas as pd
import PIL.Image
import PIL.ImageOps
import pytest
import pyvips
from scipy.spatial import KDTree

from benchmarks import nuclei as benchmark
from benchmarks import runs
from spotatlas.core.errors import UserError
from spotatlas.nuclei import counting, detector
from spotatlas.nuclei.layout import Layout
from tests.nuclei.slides import NUCLEI, SPOTS, TISSUE, TRUE_COUNTS, section, stain


def planned(folder, *sections, config=None, **columns):
    sheet = runs.write_sheet(folder, zip("AB", sections, strict=False), **columns)
    config = {"nuclei": {"from_image": True}, "mapping": {"cells_per_spot": None}} | (config or {})
    return runs.plan(folder, sheet, TISSUE.signatures, **config)


def counts(run):
    return run.selection.spots["nuclei"].to_numpy()


def saved(picture, path):
    picture.save(path)
    return path


WRITERS = {
    "a.png": lambda picture, path: picture.save(path),
    "a [1].JPG": lambda picture, path: picture.save(path, quality=90),
    "alpha.png": lambda picture, path: picture.convert("RGBA").save(path),
    "strips.tif": lambda picture, path: picture.save(path, compression="tiff_lzw"),
    "pyramid.btf": lambda picture, path: pyvips.Image.new_from_array(np.asarray(picture)).tiffsave(
        str(path), tile=True, pyramid=True, bigtiff=True, compression="jpeg"
    ),
    "16 bits.tif": lambda picture, path: pyvips.Image.new_from_array(
        np.asarray(picture).astype(np.uint16) * 257, interpretation="rgb16"
    ).tiffsave(str(path)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_spot_gets_its_nuclei_from_any_kind_of_file(tmp_path, name):
    WRITERS[name](stain(0.4), tmp_path / name)
    run = planned(tmp_path, section(0.4), image_path=tmp_path / name, microns_per_pixel=0.4)
    np.testing.assert_array_equal(counts(run), TRUE_COUNTS)
    assert run.plan.assays[0].cells_per_spot == pytest.approx(TRUE_COUNTS.mean(), rel=0.01)
    assert not [warning for warning in run.plan.warnings if "Section" in warning]
    table = pd.read_csv(tmp_path / "results/tables/nuclei.csv")
    assert table.to_dict("list") == {"section": ["A"] * 16, "barcode": [*section().obs_names], "count": [*TRUE_COUNTS]}


@pytest.mark.parametrize(
    ("factors", "config"),
    [({"microns_per_pixel": 0.5}, {}), ({"spot_diameter_fullres": 110}, {}), ({}, {"spots": {"pitch_um": 100}})],
)
def test_the_hires_image_serves_with_any_source_of_the_scale(tmp_path, factors, config):
    run = planned(tmp_path, section(0.5, hires=4, **factors), config=config)
    assert counts(run).mean() == pytest.approx(TRUE_COUNTS.mean(), rel=0.1)
    assert [warning for warning in run.plan.warnings if "has 4 micrometres a pixel" in warning]


def test_a_spot_is_as_wide_as_its_files_say(tmp_path):
    run = planned(tmp_path, section(hires=1, microns_per_pixel=1, spot_diameter_fullres=80))
    assert counts(run).sum() == pytest.approx(
        KDTree(NUCLEI).query_ball_point(SPOTS, 40, return_length=True).sum(), abs=6
    )


def test_turned_square_bins_hold_each_nucleus_once():
    turn = np.array([[np.cos(0.3), np.sin(0.3)], [-np.sin(0.3), np.cos(0.3)]])
    bins, nuclei = np.indices((9, 9)).reshape(2, -1).T * 8.0, np.random.default_rng(0).uniform(-4, 68, (500, 2))
    layout = Layout("", np.array([99, 99]), bins, 1, 8, has_square_spots=True, warnings=[])
    expected = np.bincount(KDTree(bins).query(nuclei)[1], minlength=81)
    np.testing.assert_array_equal(layout.count(bins @ turn, nuclei @ turn), expected)


def test_a_dropped_spot_a_spot_off_the_image_and_a_section_with_a_stated_number(tmp_path):
    first = section(hires=1, microns_per_pixel=1)
    first.X = first.X.multiply(np.arange(16)[:, None] != 2).astype(np.int32).tocsr()
    first.obsm["spatial"][5] = 450, 150
    run = planned(tmp_path, first, section(seed=1), cells_per_spot=[None, 30])
    expected = np.delete(np.where(np.arange(16) == 5, np.nan, TRUE_COUNTS), 2)
    np.testing.assert_array_equal(counts(run), [*expected, *[np.nan] * 16])
    assert run.plan.assays[0].cells_per_spot == pytest.approx(np.nanmean([*expected, *[30] * 16]), rel=0.01)


def truncated(picture, path):
    path.write_bytes(saved(picture, path).read_bytes()[:100_000])


FAULTS = {
    "mostly dark": lambda picture, path: PIL.ImageOps.invert(picture).point(lambda value: value // 2).save(path),
    "not in the pink and purple": lambda picture, path: picture.convert("L").save(path),
    "the pink and purple": lambda picture, path: PIL.Image.fromarray(np.asarray(picture)[..., [0, 2, 1]]).save(path),
    "blank under the spots": lambda picture, path: PIL.Image.new("RGB", picture.size, "white").save(path),
    "12 of the section's 16 spots lie outside": lambda picture, path: picture.reduce(2).save(path),
    "truncated": truncated,
    "not a TIFF": lambda picture, path: path.write_text("text"),
    "does not exist": lambda picture, path: None,
    "is a folder": lambda picture, path: path.mkdir(),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_image_that_cannot_be_counted_is_refused_by_name_and_the_cure_works(tmp_path, fault):
    FAULTS[fault](stain(), tmp_path / "wrong.png")
    with pytest.raises(UserError, match=rf"wrong\.png .*{fault}"):
        planned(tmp_path, section(), image_path=tmp_path / "wrong.png", microns_per_pixel=1)
    assert planned(tmp_path, section(), cells_per_spot=9).plan.assays[0].cells_per_spot == 9


@pytest.mark.parametrize(
    ("made", "message"),
    [
        ({"hires": 8, "microns_per_pixel": 1}, "'A'.* too coarse"),
        ({}, "'A' has no image"),
        ({"hires": 1}, "'A'.* microns_per_pixel, or set spots.pitch_um"),
    ],
)
def test_a_section_without_a_usable_image_is_told_what_to_give(tmp_path, made, message):
    with pytest.raises(UserError, match=message):
        planned(tmp_path, section(**made))
    run = planned(tmp_path, section(**made), image_path=saved(stain(), tmp_path / "a.png"), microns_per_pixel=1)
    np.testing.assert_array_equal(counts(run), TRUE_COUNTS)


def test_beads_are_not_taken_for_visium_spots(tmp_path):
    with pytest.raises(UserError, match="lie 10 micrometres apart"):
        planned(tmp_path, section(hires=1), microns_per_pixel=0.1)
    as_beads = {"nuclei": {"from_image": False}, "mapping": {"cells_per_spot": 1}}
    run = planned(tmp_path, section(hires=1), config=as_beads, microns_per_pixel=0.1)
    assert run.plan.assays[0].cells_per_spot == 1
    corrected = planned(tmp_path, section(hires=1), microns_per_pixel=1)
    assert corrected.plan.assays[0].cells_per_spot == pytest.approx(TRUE_COUNTS.mean(), rel=0.01)
    assert planned(tmp_path, section(hires=1, spot_diameter_fullres=90), microns_per_pixel=0.1).plan.chunks


def test_only_an_image_that_changed_is_read_again(tmp_path, monkeypatch):
    columns = {"image_path": [saved(stain(), tmp_path / f"{name}.png") for name in "ab"], "microns_per_pixel": 1}
    planned(tmp_path, section(), section(seed=1), **columns)
    read, count = [], counting.count_section
    monkeypatch.setattr(counting, "count_section", lambda file, *a, **k: read.append(file) or count(file, *a, **k))
    stain().transpose(PIL.Image.Transpose.FLIP_LEFT_RIGHT).save(tmp_path / "b.png")
    run = planned(tmp_path, section(), section(seed=1), **columns)
    assert read == [tmp_path / "b.png"]
    np.testing.assert_array_equal(counts(run), [*TRUE_COUNTS, *TRUE_COUNTS.reshape(4, 4)[:, ::-1].ravel()])


@pytest.mark.slow
def test_numpy_computes_the_network_that_was_trained():
    import torch

    from benchmarks.train_detector import Network

    network, image = Network(), np.random.default_rng(0).normal(size=(40, 52, 2)).astype(np.float32)
    network.load_state_dict({name: torch.from_numpy(each) for name, each in detector._weights().items()})
    expected = network(torch.from_numpy(image).permute(2, 0, 1)[None])[0].detach().numpy()
    np.testing.assert_allclose(detector.scores(image), expected, atol=1e-4)


@pytest.mark.skipif(not benchmark.TILES.exists(), reason="needs the tiles of ../shared/data")
def test_counts_follow_the_nuclei_that_were_drawn_on_real_tumours():
    found = benchmark.accuracy(benchmark.TILES, benchmark.TILE_MICRONS)
    assert found["r"] >= 0.9
    assert found["median error of a tile's total"] < 0.1

"""What goes into the page and the files beside it. No browser is needed."""

import csv
import zlib
from base64 import b64decode

import h5py
import numpy as np
import pytest

from benchmarks import runs, scenarios
from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.messages import listing
from spotatlas.report import colours, maps
from spotatlas.report.frames import frame_of
from spotatlas.report.gene_counts import GeneCounts
from spotatlas.report.links import CheckLinks
from spotatlas.report.packing import pack
from spotatlas.report.shares import TENTHS_BELOW, Shares, encode, total_cells
from tests.report.example import FORMULA, MARKUP, SECTIONS

pytestmark = pytest.mark.xdist_group("report")


def unpack(text, count):
    planes = np.frombuffer(zlib.decompress(b64decode(text)), np.uint8).reshape(-1, count)
    return 256 ** np.arange(len(planes)) @ planes


def packed(example, room=1e7):
    planned = runs.load(example.results.parent)
    genes = GeneCounts(planned, example.qc["cell_types"], [])
    return maps.Maps(example.atlas, planned.store, total_cells(example.atlas), [], genes, [], room)


@pytest.mark.parametrize("largest", [0, 255, 256, 2**16, 2**32 - 1])
def test_packing_loses_nothing(largest):
    values = np.append(np.random.default_rng(0).integers(0, largest + 1, 99), largest)
    assert unpack(pack(values), 100).tolist() == values.tolist()


@pytest.mark.parametrize("tenths_below", [0, TENTHS_BELOW])
def test_a_spot_gets_back_its_own_rounded_share_interval_and_presence(tenths_below):
    rng = np.random.default_rng(0)
    low, estimate, high = np.sort(rng.beta(0.4, 2, (3, 3000)), axis=0)
    presence = rng.integers(-1, 2, estimate.shape)
    coded = encode(Shares(estimate, low, high, presence), tenths_below)
    rows = coded.starts[coded.level] + coded.variant
    for name, shares in {"estimate": estimate, "low": low, "high": high}.items():
        rounded = [round(1000 * round(share, 3 if share < tenths_below / 1000 else 2)) for share in shares]
        assert coded.table[name][rows].tolist() == rounded
    assert (coded.table["presence"][rows] == presence + 1).all()


def test_intervals_are_only_ever_rounded_outwards():
    low, estimate, high = np.sort(np.random.default_rng(0).beta(0.4, 2, (3, 3000)), axis=0)
    exact, wide = (encode(Shares(estimate, low, high, np.zeros(3000)), 0, step) for step in (1, 50))

    def of_spots(coded, name):
        return coded.table[name][coded.starts[coded.level] + coded.variant]

    assert (of_spots(wide, "estimate") == of_spots(exact, "estimate")).all()
    assert set(of_spots(exact, "low") - of_spots(wide, "low")) == {0, 10, 20, 30, 40}
    assert set(of_spots(wide, "high") - of_spots(exact, "high")) == {0, 10, 20, 30, 40}


def test_the_spots_of_an_atlas_that_had_no_intervals_get_them_when_it_is_extended(tmp_path):
    tissue, sections, _ = scenarios.simulation()
    first = scenarios.untrained(tmp_path / "first", tissue, {"S1": sections["S1"]}) / "results/atlas.h5ad"
    with h5py.File(first, "r+") as file:  # as release 0.1.0 wrote it
        for key in ("obsm/proportions_low", "obsm/proportions_high", "obsm/presence", "uns/spotatlas/self_test"):
            del file[key]
    results = runs.finish(scenarios.untrained(tmp_path / "second", tissue, sections, mapping={"extend": str(first)}))
    atlas = AtlasFile(results / "atlas.h5ad")
    shares = Shares.of_type(atlas, 3).at(atlas.rows("S1"))
    assert ((shares.low <= shares.estimate) & (shares.estimate < shares.high) & (shares.high <= 1)).all()
    assert "Intervals are those of proportions_low and proportions_high" in (results / "report.html").read_text()


def test_a_page_that_lacks_room_gives_up_detail_but_no_spot(example, monkeypatch):
    full = packed(example)
    monkeypatch.setattr(maps, "ROOM_OF_STAINS", 1000 * len(SECTIONS))
    small = packed(example, room=0)
    assert (full.saving, small.saving) == (maps.Saving.NONE, maps.Saving.WIDENED_INTERVALS)
    assert max(len(section["stain"]["webp"]) for section in small.packed[:3]) <= 1000
    apart = [unpack(full.packed[0]["columns"][f"marker0.{rank}"], 64) for rank in range(3)]
    assert (unpack(small.packed[0]["columns"]["marker0.0"], 64) == np.sum(apart, axis=0)).all()
    assert small.about["spots"] == full.about["spots"]


def test_an_atlas_beyond_any_browser_is_sampled(example, monkeypatch):
    monkeypatch.setattr(maps, "MOST_VALUES", example.table("proportions").size / 2)
    assert [frame["count"] for frame in packed(example).about["spots"]["frames"]] == [32, 32, 50, 18, 18]


@pytest.mark.parametrize(
    ("is_staggered", "barcode", "diameter", "stated", "microns"),
    [
        (True, "AAAC-1", 130, None, 0.5),  # Visium
        (True, "AAAC-1", 130, 0.4, 0.4),
        (True, "AAAC-1", None, None, None),
        (False, "10x12", 120, None, None),  # the first arrays
        (False, "s_016um_00001_00002-1", 200, None, 0.08),
    ],
)
def test_the_size_of_a_pixel_is_given_only_where_it_is_known(is_staggered, barcode, diameter, stated, microns):
    row, column = np.divmod(np.arange(100), 10)
    grid = np.column_stack([column + row % 2 / 2, row * 0.75**0.5] if is_staggered else [column, row])
    assert frame_of(200.0 * grid, barcode, diameter, stated).microns_per_unit == pytest.approx(microns)


def test_a_reason_links_only_whole_quoted_names():
    types = ["B", "B cell", "Paneth's (1)", "long" * 30]
    check = {"name": "markers", "reason": f"B, not 'C', but {listing(types)} in '1'.", "sections": ["1"]}
    check["cell_types"] = []
    pieces = list(CheckLinks(["1"], [*types, "1"]).reason(check))
    assert pieces[::2] == ["B, not 'C', but ", ", ", ", ", ", ", " in ", "."]
    assert [(link.kind, link.name) for link in pieces[1::2]] == [*(("type", name) for name in types), ("section", "1")]


def test_no_colour_is_used_twice():
    assert len(set(colours.distinct(colours.REGIONS, 300))) == 300


def test_no_table_holds_a_formula(example):
    texts = {
        cell
        for path in example.results.glob("tables/**/*.csv")
        for row in csv.reader(path.read_text().splitlines())
        for cell in row
    }
    assert {MARKUP, f"'{FORMULA}"} <= texts
    assert FORMULA not in texts
    assert len(list(example.results.glob("tables/loupe/*.csv"))) == len(SECTIONS)


def test_the_methods_describe_this_run(example):
    methods = (example.results / "methods.txt").read_text()
    for words in ("5 cell types onto 300 spots of 5 sections", "in 2 chunks", "Welch's t-test", "Benjamini Y"):
        assert words in methods

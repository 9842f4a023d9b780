"""The maps, their gestures, and the address that holds them."""

from urllib.parse import urlsplit

import numpy as np
import pytest
from scipy import stats

from benchmarks import runs, scenarios
from spotatlas.atlas.reader import AtlasFile
from spotatlas.cli.simulate import make_tissue
from tests.report.example import CLOSER, FORMULA, MARK, MARKUP, SECTIONS, TYPES
from tests.report.reader import FIRST, PHONE, SECOND, at, on_scale, written

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("report")]
TYPE = "type:Type 01"


def assert_seen_from(reader, example, zoom, centre):
    places = (reader.places("plain") - centre) * zoom + 0.5
    seen = ((places > 0.02) & (places < 0.98)).all(axis=1)
    expected = (example.table("proportions", "plain")["Type 01"][seen] / reader.legend_top()).clip(0, 1)
    assert seen.sum() > 8
    assert on_scale(at(reader.pixels(), places[seen])) == pytest.approx(expected.to_numpy(), abs=0.04)


@pytest.mark.parametrize(("measure", "table"), [("proportion", "proportions"), ("cells", "cells")])
def test_the_drawn_values_follow_the_section_on_one_scale(reader, example, measure, table):
    reader.visit(map=f"type:{CLOSER}", **{"as": measure})
    top = reader.legend_top()
    for section in SECTIONS[::-1]:
        reader.choose(section=section)
        assert reader.legend_top() == top
        reader.assert_drawn(section, example.table(table, section)[CLOSER])


def test_two_sections_lie_side_by_side_on_one_scale_or_their_own(reader, example):
    reader.visit(map=TYPE).choose(other=CLOSER)
    assert reader.texts(".panel figcaption") == ["Type 01 in plain", f"Type 01 in {CLOSER}"]
    maps = {"#first-map": "plain", "#second-map": CLOSER}
    for scale, n_tops in (("shared", 1), ("own", 2)):
        reader.choose(scale=scale)
        assert len({reader.legend_top(figure) for figure in maps}) == n_tops
        for figure, section in maps.items():
            reader.assert_drawn(section, example.table("proportions", section)["Type 01"], figure)
    assert on_scale(reader.colours(CLOSER, SECOND)).max() > 0.95


def test_total_cells_and_the_dominant_type_are_drawn(reader, example):
    reader.visit(map="total", beside="dominant")
    reader.assert_drawn("plain", example.table("cells", "plain").sum(axis=1))
    legend = {name.removesuffix(MARK): colour for name, colour in reader.legend_colours("#second-map").items()}
    dominant = example.atlas.obs["main_type"][example.atlas.rows("plain")]
    assert reader.colours("plain", SECOND).tolist() == [legend[name] for name in dominant]


def test_uncertainty_and_markers_lie_beside_the_estimate(reader, example):
    low, high = example.intervals("plain")
    darkness = -reader.visit(map=TYPE).colours("plain", SECOND).sum(axis=1)
    assert stats.pearsonr(darkness, (high - low)[:, 0]).statistic > 0.9

    section, depth = example.sections["plain"], example.atlas.obs["mapped_counts"][example.atlas.rows("plain")]
    for rank, gene in enumerate(example.qc["cell_types"][0]["markers"][:3], start=1):
        reader.choose(beside=f"marker{rank}")
        assert reader.text("#second-map figcaption") == f"{gene} (marks Type 01) in plain"
        reader.assert_drawn("plain", 1e4 * section[:, gene].X.toarray()[:, 0] / depth, "#second-map", "magma")


def test_presence_is_drawn(reader, example):
    legend = reader.visit(map=TYPE, beside="presence").legend_colours("#second-map")
    assert list(legend) == ["absent", "unsure", "present"]
    assert reader.colours("plain", SECOND).tolist() == [legend[word] for word in example.presence("plain")[:, 0]]


def test_spots_lie_where_they_do_in_the_stain(reader):
    reader.visit(beside="stain").page.fill("#opacity", "0")
    reader.settle()
    for canvas in (FIRST, SECOND):
        assert list(np.flatnonzero(reader.colours("plain", canvas).mean(axis=1) < 128)) == [0, 1, 2, 3, 4]


def test_a_section_without_an_image_is_offered_no_stain(reader):
    reader.visit(map="regions", section=CLOSER, beside="stain")
    assert reader.text("#second-map figcaption") == f"Main type in {CLOSER}"
    assert "the stain" not in reader.texts("#beside option")
    assert reader.page.is_hidden("#opacity")
    assert reader.page.is_hidden("#first-map .scale-bar")


def test_the_wheel_with_ctrl_zooms_on_the_pointer_and_a_drag_moves_both_maps(reader, example):
    mouse, point = reader.visit(map=TYPE, beside="same").page.mouse, np.array([0.4, 0.6])
    mouse.move(*reader.on_screen(point))
    reader.page.keyboard.down("Control")
    mouse.wheel(0, -np.log(2) / 0.003)
    reader.page.keyboard.up("Control")
    reader.page.wait_for_selector("#first-map.zoomed")
    assert_seen_from(reader, example, 2, (point + 0.5) / 2)
    mouse.down()
    mouse.move(*reader.on_screen(point + np.array([0.2, -0.1])), steps=2)
    mouse.up()
    reader.settle()
    assert_seen_from(reader, example, 2, (point + 0.5) / 2 - [0.1, -0.05])
    assert (reader.pixels(FIRST) == reader.pixels(SECOND)).all()
    assert "spot" not in reader.view()


def test_the_plain_wheel_scrolls_past_a_map(reader):
    page = reader.visit(zoom="2_0.5_0.5").page
    page.mouse.move(*reader.on_screen([0.5, 0.5]))
    before = page.evaluate("scrollY")
    page.mouse.wheel(0, -100)
    page.wait_for_function("(before) => scrollY === before - 100", arg=before)
    assert reader.view()["zoom"] == "2_0.5_0.5"


def test_the_keyboard_reads_the_value_of_a_markers_map(reader, example):
    reader.visit(map=TYPE, beside="marker1").page.press(SECOND, "Enter")
    reader.page.wait_for_selector("#readout .barcode")
    gene, barcode = example.qc["cell_types"][0]["markers"][0], reader.text("#readout h3")
    count, depth = example.sections["plain"][barcode, gene].X.sum(), example.atlas.obs["mapped_counts"]
    assert reader.facts()[f"{gene} (marks Type 01)"] == f"{count:,} of {depth[f'plain_{barcode}']:,} counts"


def test_the_legend_has_the_colours_that_the_opacity_leaves(reader, example):
    legend = reader.visit(map="regions", opacity=0.4).legend_colours("#first-map")
    expected = np.array([legend[f"Region {number}"] for number in example.table("regions", "plain")["region"]])
    assert np.abs(reader.colours("plain") - expected)[5:].max() < 16  # the first spots lie on black


@pytest.mark.parametrize("size", [(1366, 650), (390, 700)])
def test_a_map_and_its_legend_are_seen_together(open_report, example, size):
    page = open_report(example.atlas, "at=viewer", viewport=dict(zip(("width", "height"), size, strict=True))).page
    legend, canvas = (page.locator(part).bounding_box() for part in ("#first-map .legend", FIRST))
    assert 46 < legend["y"] < canvas["y"] < size[1] - canvas["height"] / 2


def test_the_keys_zoom_move_and_read_a_spot(reader, example):
    page = reader.visit(map=TYPE).page
    whole = reader.pixels()
    for key in ("+", "ArrowRight", "ArrowUp", "Enter"):
        page.press(FIRST, key)
    reader.settle()
    centre = 0.5 + np.array([0.1, -0.1]) / 1.6
    assert_seen_from(reader, example, 1.6, centre)
    assert reader.text("#readout h3") == f"spot{np.hypot(*(reader.places('plain') - centre).T).argmin():06d}"
    page.press(FIRST, "0")
    reader.settle()
    assert (reader.pixels() == whole).all()


@pytest.mark.parametrize(("zoom", "words", "microns"), [(1, "200 µm", 200), (2.2, "100 µm", 100)])
def test_the_scale_bar_is_as_long_as_it_says(reader, zoom, words, microns):
    reader.visit(zoom=f"{zoom}_0.5_0.5")
    first, second = reader.on_screen(reader.places("plain")[:2])  # 100 micrometres apart
    assert reader.text("#first-map .scale-bar") == words
    width = reader.page.locator("#first-map .scale-bar i").bounding_box()["width"]
    assert width == pytest.approx((second[0] - first[0]) * zoom * microns / 100, abs=1)


def test_a_click_reads_a_spot_as_the_tables_give_it(reader, example):
    spot, page = 27, reader.visit(section=MARKUP).page
    x, y = reader.on_screen(reader.places(MARKUP)[spot])
    page.mouse.click(x, y)
    page.wait_for_selector("#readout .barcode")
    assert reader.text("#readout h3") == "spot000027"
    facts = reader.texts("#readout dd")
    assert f"Region {example.table('regions', MARKUP)['region'][spot]}" in facts
    assert f"{example.table('cells', MARKUP).sum(axis=1)[spot]:.1f} cells" in facts
    shares, (low, high) = example.table("proportions", MARKUP).loc[spot], example.intervals(MARKUP)
    presence = example.presence(MARKUP)[spot]
    assert {name.removesuffix(MARK): rest for name, *rest in reader.rows("#readout")} == {
        name: [f"{written(shares[name])}%", f"{written(low[spot, i])}\u2013{written(high[spot, i])}%{presence[i]}"]
        for i, name in enumerate(TYPES)
    }
    ring = page.locator("#first-map .ring").bounding_box()
    assert [ring["x"] + ring["width"] / 2, ring["y"] + ring["height"] / 2] == pytest.approx([x, y], abs=2)


def test_every_tooltip_has_the_digits_of_the_table(reader, example):
    point_at_each = """(canvas, points) => points.map(([clientX, clientY]) => {
      canvas.dispatchEvent(new PointerEvent("pointermove", { clientX, clientY, bubbles: true }));
      return document.getElementById("tip").textContent.split("%")[0];
    })"""
    for name in TYPES:
        reader.visit(map=f"type:{name}", section=FORMULA)
        tips = reader.page.locator(FIRST).evaluate(point_at_each, reader.on_screen(reader.places(FORMULA)))
        assert tips == [written(share) for share in example.table("proportions", FORMULA)[name]]


def test_a_tooltip_goes_when_its_map_changes(reader):
    page = reader.visit(map=TYPE).page
    page.mouse.move(*reader.on_screen(reader.places("plain")[20]))
    assert page.is_visible("#tip")
    reader.choose(map="total")
    assert page.is_hidden("#tip")


def test_back_and_forward_show_each_map_under_its_own_heading(reader, example):
    page = reader.visit(map="total").page
    reader.choose(map=TYPE)
    reader.choose(map=f"type:{CLOSER}")
    for step, name in ((page.go_back, "Type 01"), (page.go_forward, CLOSER)):
        step()
        reader.settle()
        assert reader.text("#first-map figcaption") == f"{name} in plain"
        assert reader.text("#gallery-title") == f"{name} in every section"
        assert page.input_value("#map") == f"type:{name}"
        reader.assert_drawn("plain", example.table("proportions", "plain")[name])


def test_a_reload_and_a_copied_link_show_the_same_view(reader, open_report, example):
    page = reader.visit().page
    reader.click("#check-seams summary")
    reader.choose(
        by=MARKUP, bars="regions", sort="lowest", map=f"type:{FORMULA}", section=MARKUP, other=CLOSER, scale="own"
    )
    page.fill("#opacity", "0.5")
    for canvas, key in ((FIRST, "+"), (FIRST, "ArrowLeft"), (SECOND, "+"), (SECOND, "Enter")):
        page.press(canvas, key)
    page.wait_for_selector("#readout .barcode")
    reader.click("#copy-link")

    def seen(someone):
        return [someone.pixels(canvas).tobytes() for canvas in (FIRST, SECOND)], someone.page.inner_text("main")

    before, link = seen(reader), page.evaluate("navigator.clipboard.readText()")
    colleague = open_report(example.atlas, urlsplit(link).fragment)
    assert seen(colleague) == before
    assert colleague.page.locator("#maps").bounding_box()["y"] == pytest.approx(56, abs=2)
    page.reload()
    page.wait_for_selector("#readout .barcode")
    reader.settle()
    assert seen(reader) == before


def test_a_copied_link_leads_to_where_the_reader_has_scrolled(reader):
    page = reader.visit(map=TYPE).page
    page.locator("#type-fit").evaluate("(card) => card.scrollIntoView()")
    page.locator("#copy-link").dispatch_event("click")
    assert reader.view() == {"map": TYPE, "opacity": "1", "at": "type-fit"}


def test_a_link_from_another_report_says_what_is_missing(reader):
    reader.visit(map="type:Gone", section="Lost", zoom="x", beside="marker9", spot="no", spotIn="plain", sort="?")
    assert "“Gone”, which this report does not have" in reader.text("#map-notes")
    assert "“Lost”" in reader.text("#map-notes")
    assert np.ptp(on_scale(reader.colours("plain"))) > 0.3


def test_a_phone_fits_the_page_and_reads_it_by_touch(open_report, example):
    reader = open_report(example.atlas, "map=type:Type+01&opacity=1&at=maps", **PHONE)
    page = reader.page
    assert page.evaluate("[document.documentElement.scrollWidth, innerWidth]") == [390, 390]
    page.touchscreen.tap(*reader.on_screen(reader.places("plain")[44]))
    page.wait_for_selector("#readout .barcode")
    assert reader.text("#readout h3") == "spot000044"
    reader.settle()
    ring, readout, copy = (page.locator(part).bounding_box() for part in ("#first-map .ring", "#readout", "#copy-link"))
    assert 46 < ring["y"] < readout["y"] - ring["height"] < 600
    assert copy["x"] + copy["width"] <= 390

    screen = page.context.new_cdp_session(page)
    for kind, places in [
        ("touchStart", [[0.4, 0.5], [0.6, 0.5]]),
        ("touchMove", [[0.3, 0.5], [0.7, 0.5]]),
        ("touchEnd", []),
        ("touchStart", [[0.5, 0.5]]),
        ("touchMove", [[0.5, 0.7]]),
        ("touchEnd", []),
    ]:
        points = [{"x": x, "y": y, "id": i} for i, (x, y) in enumerate(reader.on_screen(np.reshape(places, (-1, 2))))]
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        reader.settle()
    assert_seen_from(reader, example, 2, [0.5, 0.4])

    last = page.locator(".bar").first.locator("i").last
    last.tap()
    assert page.inner_text("#tip") == last.get_attribute("data-tip")
    tip = page.locator("#tip").bounding_box()
    assert 0 <= tip["x"] <= 390 - tip["width"]


def test_every_hd_bin_is_drawn_and_no_stain_is_spoken_of(open_report, tmp_path):
    tissue = make_tissue(100, 3)
    runs.finish(scenarios.untrained(tmp_path, tissue, {"HD": scenarios.hd_section(tissue, 90**2)}))
    atlas = AtlasFile(tmp_path / "results/atlas.h5ad")
    reader = open_report(atlas, "map=type:Type+01&at=maps")
    reader.assert_drawn("HD", atlas.values("proportions")[:, 0])
    assert (reader.pixels()[40:-40, 40:-40].sum(axis=2) < 700).all()  # the bins leave no cracks
    assert reader.text("#first-map .scale-bar") == "100 µm"
    assert "stain" not in reader.page.inner_text("#maps")

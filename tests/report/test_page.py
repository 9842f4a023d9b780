"""From the verdict to the evidence, and out of the page: files, the clipboard and paper."""

import shutil
import subprocess
from urllib.parse import urlsplit
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.report.example import CLOSER, FLAGGED_SECTION, FLAGGED_TYPE, FORMULA, MARK, MARKUP, SECTIONS, TYPES
from tests.report.reader import as_pixels, at, on_scale, rgb

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("report")]
TYPE = "type:Type 01"
SVG = "{http://www.w3.org/2000/svg}"


def plain(names):
    return [name.removesuffix(MARK) for name in names]


def save(reader, figure, kind):
    with reader.page.expect_download() as download:
        figure.get_by_role("button", name=f"Save as {kind}").dispatch_event("click")
    return download.value


def words_of(drawing):
    return "".join("".join(drawing.itertext()).split())


def test_all_that_a_check_names_is_a_link(reader, example):
    for check in example.qc["checks"]:
        named = [*check.get("sections", []), *check.get("cell_types", [])]
        assert plain(reader.texts(f"#check-{check['name']} .named a")) == named
    targets = "(links) => links.map((link) => link.hash).filter((hash) => !document.querySelector(hash))"
    assert reader.page.locator("a[href^='#']:not([href*='='])").evaluate_all(targets) == []


def test_a_name_in_a_reason_is_a_link_even_if_it_is_not_flagged(reader):
    assert reader.visit().text("#check-flat_types .reason") == f"{FLAGGED_TYPE}{MARK} is flat. {CLOSER} is only faint."
    reader.click("#check-flat_types .reason a >> nth=1")
    assert reader.texts(".panel figcaption") == [f"{CLOSER} in plain", f"Uncertainty of {CLOSER} in plain"]


def test_a_number_is_marked_as_bad_only_if_its_check_says_so(reader):
    row = reader.visit().page.locator("#type-fit tbody tr", has=reader.page.locator("span[data-type='Type 01']"))
    assert row.locator(".meter").first.text_content() == "0.01"
    assert row.locator(".bad").count() == 0


def test_a_flagged_name_leads_to_its_map_and_back_to_the_check(reader, example):
    reader.visit(map="regions", at="verdict").click("#check-spot_totals .named a")
    assert reader.text("#first-map figcaption") == f"Total cells in {FLAGGED_SECTION}{MARK}"
    reader.click("#check-flat_types .named a")
    expected = example.table("proportions", FLAGGED_SECTION)[FLAGGED_TYPE].to_numpy() / reader.legend_top()
    assert on_scale(reader.colours(FLAGGED_SECTION)) == pytest.approx(expected.clip(0, 1), abs=0.04)
    reader.click("#map-notes a[href='#check-flat_types']")
    assert reader.page.locator("#check-flat_types").bounding_box()["y"] == pytest.approx(56, abs=2)


def test_a_fit_that_sets_no_cells_apart_does_not_say_that_there_are_none(reader):
    assert reader.page.locator("#unknown").count() == 0
    assert "do not cover a reference that lacks a type" in reader.text("#viewer")


def test_a_flagged_type_is_marked_wherever_it_is_named(reader):
    reader.visit(map=f"type:{FLAGGED_TYPE}", beside="dominant")
    mentions = """(name) => [...document.querySelectorAll("main :is(a, td, th, option, text, figcaption, span)")]
      .filter((node) => !node.closest("#methods, #plan"))
      .map((node) => node.textContent).filter((text) => text.includes(name))"""
    texts = reader.page.evaluate(mentions, FLAGGED_TYPE)
    assert len(texts) > 10
    assert [text for text in texts if FLAGGED_TYPE + MARK not in text] == []
    assert f"Type 01{MARK}" not in reader.text("main")


def test_a_check_that_was_not_measured_is_neither_a_pass_nor_a_warning(reader):
    assert f"{reader.page.locator('.concern.warn').count()} warnings" in reader.text("h1")
    assert reader.page.locator(".passes #check-resources").count() == 1
    assert reader.texts(".banner p")[1].startswith("Not measured: ")
    assert reader.text("#check-resources .badge") == "not measured"


def test_the_verdict_has_every_warning_of_the_plan(reader, example):
    lines = (example.results / "plan.txt").read_text().splitlines()
    warnings = [line.removeprefix("Warning: ") for line in lines if line.startswith("Warning: ")]
    concerns = "".join(reader.texts(".concern .reason")).replace(MARK, "").replace("'", "")
    assert warnings
    for warning in warnings:
        assert warning.replace("'", "")[-60:] in concerns


def test_the_gallery_has_numbers_and_a_legend_and_sorts(reader, example):
    reader.visit(map=TYPE).choose(sort="highest")
    shares = example.section_shares()["Type 01"].sort_values(ascending=False)
    assert plain(reader.texts(".tile b")) == list(shares.index)
    assert reader.texts(".tile b + span") == [f"mean {share:.1%}" for share in shares]
    for place, section in enumerate(shares.index):
        expected = example.table("proportions", section)["Type 01"].to_numpy() / reader.legend_top("#gallery")
        drawn = on_scale(reader.colours(section, f".tile canvas >> nth={place}"))
        assert drawn == pytest.approx(expected.clip(0, 1), abs=0.04)
    reader.choose(sort="worst")
    assert reader.texts(".tile b") == [row[0] for row in reader.rows("#section-fit")]


def test_an_opened_tile_shows_its_map_clear_of_the_bar(reader):
    reader.visit(at="gallery").click(reader.page.locator(".tile", has_text=CLOSER))
    assert reader.text("#first-map figcaption").endswith(f" in {CLOSER}")
    bar, figure = (reader.page.locator(part).bounding_box() for part in ("nav", "#first-map"))
    assert bar["height"] <= figure["y"] <= 900 - figure["height"]


def test_a_link_shows_the_same_in_a_new_tab_as_in_this_one(reader, open_report, example):
    reader.visit(map=f"type:{FORMULA}", beside="total")
    for link in (reader.page.locator(".tile").last, reader.page.locator("#section-fit td a.name").first):
        link.click(button="right")
        elsewhere = open_report(example.atlas, urlsplit(link.get_attribute("href")).fragment)
        reader.click(link)
        assert elsewhere.texts(".panel figcaption") == reader.texts(".panel figcaption")
        assert reader.text("#first-map figcaption").startswith(f"{FORMULA} in ")


def test_sorting_starts_again_at_the_top(reader):
    page = reader.visit(map=TYPE).page
    style = page.add_style_tag(content=".scroll { max-height: 60px; }")
    changes = {
        "#tiles": lambda: reader.choose(sort="highest"),
        "#composition-bars": lambda: reader.choose(bars="niches"),
        "#section-fit .scroll": lambda: page.locator("#section-fit th button").first.dispatch_event("click"),
    }
    for box, change in changes.items():
        assert page.locator(box).evaluate("(box) => (box.scrollTop = 30) && box.scrollTop") == 30
        change()
        assert page.locator(box).evaluate("(box) => box.scrollTop") == 0
    style.evaluate("(style) => style.remove()")


def test_the_focus_follows_a_link_and_the_keyboard_copies_that_place(reader):
    page = reader.visit().page
    page.press("nav a[href='#niches']", "Enter")
    assert page.evaluate("document.activeElement.id") == "niches"
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.evaluate("navigator.clipboard.readText()").endswith("at=niches")
    page.focus("#copy-link")
    page.keyboard.press("Enter")
    assert page.evaluate("navigator.clipboard.readText()").endswith("at=niches")
    assert page.locator("#niches").bounding_box()["y"] == pytest.approx(56, abs=2)


def test_a_self_test_without_cells_is_not_shown_as_a_pass(reader):
    assert reader.visit().page.is_visible("#self-test .caveat")
    assert reader.page.locator("#check-self_test .badge.pass").count() == 0


@pytest.mark.parametrize(("card", "sign"), [("#section-fit", -1), ("#type-fit", 1)])
def test_worst_first_is_sorted_and_any_column_sorts(reader, card, sign):
    rows = reader.visit().rows(card)
    order = [(MARK not in row[0], sign * float(row[1].rstrip("%"))) for row in rows]
    assert order == sorted(order)
    reader.click(f"{card} th:nth-child(3) button")
    third = [float(row[2].rstrip("%")) for row in reader.rows(card)]
    assert third == sorted(third)
    assert "worst" not in reader.page.inner_text(f"{card} h3")


def test_a_type_has_one_share_everywhere(reader, example):
    reader.visit(bars=TYPE, map=TYPE)
    shares = example.section_shares()["Type 01"]
    assert [text.strip() for text in reader.texts(".bar")] == [f"{share:.1%}" for share in (shares.mean(), *shares)]
    assert {row[0]: row[3] for row in reader.rows("#type-fit")}["Type 01"] == f"{shares.mean():.1%}"
    assert dict(reader.rows("#readout"))["Type 01"] == f"{shares['plain']:.1%}"


def test_a_condition_has_the_share_that_its_comparison_gives(reader, example):
    reader.visit(bars=TYPE, by=MARKUP)
    shares = example.section_shares()["Type 01"]
    by_donor = np.mean([shares[["plain", "twin"]].mean(), shares[FORMULA]])
    assert f"{by_donor:.1%}" != f"{shares[['plain', 'twin', FORMULA]].mean():.1%}"
    bars = [text.strip() for text in reader.texts(".bar")[1:]]
    assert bars[0] == f"{by_donor:.1%}"
    assert bars == next(row[1:3] for row in reader.rows("#conditions") if row[0] == "Type 01")


@pytest.mark.parametrize("noun", ["region", "niche"])
def test_regions_and_niches_have_their_colours_their_sections_and_every_share(reader, example, noun):
    reader.visit(map=f"{noun}s", beside="dominant")
    legend, regions = reader.legend_colours("#gallery"), example.table(f"{noun}s")[noun]
    expected = [legend[f"{noun.title()} {n}"] for n in regions[example.atlas.rows("plain")]]
    assert reader.colours("plain").tolist() == expected
    chips = reader.page.locator(f"#{noun}-places .chip").evaluate_all("(a) => a.map((c) => c.style.backgroundColor)")
    assert [rgb(chip) for chip in chips] == list(legend.values())
    assert not [colour for colour in reader.legend_colours("#composition").values() if colour in legend.values()]

    lies_in = example.atlas.obs["section"][regions.to_numpy() == 1].astype(str).value_counts(normalize=True)
    places = reader.texts(f"#{noun}-places tbody tr:first-child .places span:has(> a)")
    assert {place.replace(MARK, "").rstrip(",") for place in places} == {f"{n} {s:.1%}" for n, s in lies_in.items()}
    made_of = example.table("proportions").groupby(regions).mean().T
    assert [row[1:] for row in reader.rows(f"#{noun}s .heatmap")[: len(TYPES)]] == made_of.map(
        "{:.1%}".format
    ).to_numpy().tolist()
    reader.choose(bars=f"{noun}s")
    assert reader.legend_colours("#composition") == legend


def test_names_stay_text_through_every_control(reader):
    reader.visit().choose(map=f"type:{CLOSER}", section=MARKUP, group=MARKUP, by=MARKUP, bars=f"type:{MARKUP}")
    assert reader.text("#first-map figcaption").replace(MARK, "") == f"{CLOSER} in {MARKUP}"
    assert reader.texts("#tiles h4") == [FORMULA, CLOSER]
    assert reader.texts("#composition-bars > span")[1:] == [
        f"{FORMULA} (3 sections of 2 donors)",
        f"{CLOSER} (2 sections)",
    ]
    assert f"{CLOSER} against {FORMULA}" in reader.text("#conditions")
    assert reader.page.locator("#seams tr").count() == 3
    assert reader.page.locator("img").count() == 0


def test_a_map_is_saved_with_its_title_legend_and_spots(reader, example):
    figure = reader.visit(map=f"type:{CLOSER}").page.locator("#first-map")
    drawing = ElementTree.parse(save(reader, figure, "SVG").path()).getroot()
    for words in (f"{CLOSER} in plain", reader.text("#first-map .legend"), "200 µm"):
        assert "".join(words.split()) in words_of(drawing)
    fills = [list(bytes.fromhex(spot.get("fill")[1:])) for spot in drawing.iter(f"{SVG}circle")]
    assert fills == reader.colours("plain").tolist()

    picture = save(reader, figure, "PNG")
    assert picture.suggested_filename == "script-script-alert-2-script-in-plain.png"
    pixels = as_pixels(picture.path())
    left, top = map(float, drawing.find(f"{SVG}g").get("transform").removeprefix("translate(").rstrip(")").split())
    x, y, side = (float(drawing.find(f"{SVG}g/{SVG}svg[{SVG}g]").get(key)) for key in ("x", "y", "width"))
    x, y, side = (round(3 * value) for value in (x + left, y + top, side))
    above_the_bar = reader.places("plain")[:, 1] < 0.8
    assert (
        at(pixels[y : y + side, x : x + side], reader.places("plain")[above_the_bar]).tolist()
        == np.array(fills)[above_the_bar].tolist()
    )
    assert pixels[: y - 3].min() < 60  # the title's ink
    assert (np.abs(pixels[:y] - [253, 231, 37]).sum(axis=2) < 20).any()  # the end of the legend


def test_every_figure_is_saved_with_its_words(reader):
    figures = reader.visit().page.locator("figure[data-plot]:visible").all()
    assert len(figures) >= 9
    assert reader.page.locator("main :is(canvas, svg):not(figure[data-plot] *)").count() == 0
    for figure in figures[2:]:
        words = words_of(ElementTree.parse(save(reader, figure, "SVG").path()).getroot())
        for text in figure.locator("figcaption, .legend, th, .tile").all_text_contents():
            assert "".join(text.split()) in words
        reader.page.wait_for_timeout(110)  # Chromium allows ten downloads a second

    pixels = as_pixels(save(reader, reader.page.locator("#composition figure"), "PNG").path())
    areas = {
        name: (pixels == colour).all(axis=2).sum() for name, colour in reader.legend_colours("#composition").items()
    }
    assert min(areas.values()) > 5000
    assert list(areas) == sorted(areas, key=areas.get, reverse=True)


def test_the_methods_are_copied_as_the_file_has_them(reader, example):
    reader.click("#copy-methods")
    assert (
        reader.page.evaluate("navigator.clipboard.readText()") + "\n" == (example.results / "methods.txt").read_text()
    )


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="poppler is not installed")
def test_paper_has_the_tiles_the_columns_and_the_folds(reader, example, tmp_path):
    page, paper = reader.visit(map="total").page, tmp_path / "report.pdf"
    # Timers stand still, so no tile of the new type is drawn before printing starts. One table is far too wide.
    page.evaluate("""() => {
      [window.timer, window.setTimeout] = [setTimeout, () => 0];
      addEventListener("afterprint", () => (window.setTimeout = timer));
      document.querySelector("#type-fit th").style.minWidth = "700px";
    }""")
    page.select_option("#map", f"type:{FORMULA}")
    page.wait_for_selector("#viewer[aria-busy=false]")
    assert page.locator(".tile.due").count() == len(SECTIONS)
    page.pdf(path=paper, format="A4")
    printed = subprocess.check_output(["pdftotext", "-raw", paper, "-"], text=True)
    sheets = ["".join(sheet.split()) for sheet in printed.split("\f")]
    text = "".join(sheets)
    folded = next(check for check in example.qc["checks"] if check["name"] == "seams")
    last_columns = [cell for row in reader.rows("#type-fit") for cell in row[-2:]]
    for words in (folded["reason"], f"{FORMULA} in every section", *last_columns):
        assert "".join(words.split()) in text
    assert page.locator("#check-seams[open]").count() == 0
    for title, contents in [("Whateachregionismadeof", "Region1"), ("Typesthatarefoundtogether", "Group1")]:
        assert contents in next(sheet for sheet in sheets if title in sheet).partition(title)[2]

    subprocess.run(["pdfimages", "-png", paper, tmp_path / "image"], check=True)
    tiles = [pixels for pixels in map(as_pixels, sorted(tmp_path.glob("image*"))) if len(pixels) == 440]
    for section, tile in zip(SECTIONS, tiles[: len(SECTIONS)], strict=True):
        expected = example.table("proportions", section)[FORMULA].to_numpy() / reader.legend_top()
        assert on_scale(at(tile, reader.places(section))) == pytest.approx(expected.clip(0, 1), abs=0.04)

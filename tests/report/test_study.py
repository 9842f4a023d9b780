"""The report of a large design, on the screen and on paper."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from tests.report.example import MARK
from tests.report.reader import FIRST, PHONE, SECOND, on_scale, written
from tests.report.study import GROUP, LABELS, OWN_GENE, RAISED_TYPE, STRIPE, Paper

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("report")]
needs_poppler = pytest.mark.skipif(not shutil.which("pdftotext"), reason="poppler is not installed")
PAPER_WIDTH = 703  # A4 inside its margins, in pixels
_BEYOND_THE_EDGE = """() => [...document.querySelectorAll("main :is(table, svg, canvas, figure, .card)")]
  .filter((node) => node.getBoundingClientRect().right > innerWidth + 1)
  .map((node) => `${node.tagName} in ${node.closest("[id]").id}`)"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return Paper(tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def reader(open_report, study):
    return open_report(study.atlas)


def read_spot(reader, section, spot, **view):
    reader.visit(section=section, spotIn=section, spot=f"spot{spot:06d}", **view)
    return {name: value.removesuffix(MARK) for name, value in reader.facts().items()}


def test_a_failed_check_leads_to_the_unknown_cells(reader, study):
    assert reader.visit().text("h1").strip() == "Do not use this atlas yet"
    reader.click("#check-reference_fit .reason a")
    assert reader.text("#first-map figcaption") == f"Unknown cells in S0{MARK}"
    reader.assert_drawn("S0", study.obs("S0")["unknown_share"])


def test_each_unknown_population_has_its_row_and_its_map(reader, study):
    shares = study.atlas.table("unknown")
    first, second = ([cell.replace(MARK, "") for cell in row] for row in reader.visit().rows("#unknown"))
    assert first[:4] == ["unknown_1", f"{shares['unknown_1'].mean():.1%}", "FABP4, PLIN1, ADIPOQ, LPL", "Type 07"]
    assert second[1] == f"at least {shares['unknown_2'].mean():.1%}"
    own = shares["unknown_2"].iloc[study.atlas.rows("S1")]
    assert second[4].startswith(f"S1 {own.mean():.1%}")
    reader.assert_drawn("S1", own, "[data-map=unknown_2]")
    reader.click("#unknown td a:text('unknown_2')")
    reader.assert_drawn("S1", own)


@pytest.mark.parametrize(
    ("key", "column", "missing"),
    [
        ("labels", "pathologist", "no label"),
        ("dominant", "main_type", None),
        ("second_type", "second_type", "none"),
        ("spot_class", "spot_class", None),
    ],
)
def test_every_spot_has_the_colour_of_its_label(reader, study, key, column, missing):
    legend = reader.visit(map=key).legend_colours("#first-map")
    legend = {name.removesuffix(MARK): colour for name, colour in legend.items()}
    given = study.obs("S0")[column].astype(object).fillna(missing or "")
    assert set(legend) == set(given)
    assert len(set(map(tuple, legend.values()))) == len(legend)
    assert reader.colours("S0").tolist() == [legend[name] for name in given]


def test_a_spots_readout_has_its_label_class_and_own_numbers(reader, study):
    facts, spot = read_spot(reader, "S0", 41), study.obs("S0").iloc[41]
    assert (facts["pathologist"], facts["Spot class"]) == (spot["pathologist"], "doublet")
    assert (facts["Main type"], facts["Second type"]) == (spot["main_type"], spot["second_type"])
    assert (facts["Unknown cells"], facts["stiffness"]) == ("60%", f"{spot['stiffness']:.2f}")
    facts = read_spot(reader, "S0", 0)
    assert (facts["pathologist"], facts["stiffness"]) == ("no label", "not known")


def test_a_column_of_numbers_is_drawn_from_its_lowest_to_its_highest(reader, study):
    colours = reader.visit(map="column:stiffness").colours("S0")
    assert reader.texts("#first-map .scale > span") == ["-2 or less", "3 or more"]
    assert on_scale(colours[10:]) == pytest.approx((study.obs("S0")["stiffness"][10:].to_numpy() + 2) / 5, abs=0.02)
    assert colours[:10].tolist() == [reader.legend_colours("#first-map")["not known"]] * 10


def test_a_named_gene_is_drawn_where_it_was_measured(reader, study):
    for key, gene in ((OWN_GENE, OWN_GENE), ("gene7", "GENE7")):
        counts = study.sections["S0"][:, gene].X.toarray()[:, 0]
        reader.visit(map=f"gene:{key}").assert_drawn(
            "S0", 1e4 * counts / study.obs("S0")["mapped_counts"], scale="magma"
        )
    assert (
        reader.visit(map=f"gene:{OWN_GENE}", section="S2").text("#first-map .legend") == "Not measured in this section"
    )


def test_a_group_is_mapped_and_read_as_a_type_is(reader, study):
    sums = study.atlas.table("proportions", study.atlas.rows("S2"))[GROUP].sum(axis=1).to_numpy()
    facts = read_spot(reader, "S2", 30, map="type:Lymphoid")
    reader.assert_drawn("S2", sums)
    share, low, high = re.findall(r"[\d.]+", facts["Lymphoid"])
    assert share == written(sums[30])
    assert float(low) < float(share) < float(high)
    assert "Lymphoid" not in reader.legend_colours("#composition")


def test_the_map_of_distances_shows_the_areas_edge(reader, study):
    red, _, blue = reader.visit(map="distance", section="S2").colours("S2").T
    assert ((red > blue) == (study.obs("S2")["pathologist"] == LABELS[-1])).all()
    assert reader.text("#first-map .scale-bar") == "200 µm"


def test_zooming_shows_the_large_image(reader):
    """At 600 pixels its stripes would be an even grey."""
    row = reader.visit(beside="stain", zoom="2.5_0.5_0.5").pixels(SECOND)[100, :, 0]
    first, second = reader.places("S0")[:2, 0]  # 160 of the image's pixels apart
    assert np.ptp(row) > 200
    assert np.count_nonzero(np.diff(row > 128)) == pytest.approx(160 / (second - first) / 2.5 / STRIPE, abs=2)


def test_the_planted_findings_are_shown_for_each_assay(reader, study):
    table = pd.read_csv(study.results / "tables/comparisons.csv").query(f"cell_type == '{RAISED_TYPE}'")
    found = [row for row in reader.visit().rows("#conditions") if row[0].startswith(RAISED_TYPE)]
    assert sorted(row[-1] for row in found[:2]) == sorted(f"{p:.2g}" for p in table["p_adjusted"])
    assert (table["p_adjusted"] < 0.05).tolist() == [True, True]
    assert "paired" in reader.text("#conditions")
    assert all(label in reader.text("#labels") for label in LABELS)


def test_on_a_desktop_no_p_value_is_out_of_sight(reader):
    hidden = "(tables) => tables.map((table) => table.offsetWidth - table.parentElement.clientWidth)"
    tables = reader.visit().page.locator(":is(#labels, #conditions) .contrast[open] table")
    assert tables.count() > 2
    assert max(tables.evaluate_all(hidden)) <= 1


def test_a_label_has_a_best_marker_only_if_some_type_marks_it_well(reader, study):
    best = pd.read_csv(study.results / "tables/by_annotation.csv").groupby("label")["auc_within_sections"].max()
    named = {row[0]: row[1].removesuffix(MARK) for row in reader.visit().rows("#labels .card:has(#best-markers)")}
    assert named[LABELS[-1]] == "Type 04"
    assert {label for label in named if named[label] == "no type marks it well"} == set(best.index[best < 0.7]) != set()


def test_a_phone_fits_it_and_reads_a_spot_by_touch(open_report, study):
    reader = open_report(study.atlas, "map=gene:gene7&section=S2&at=first-map", **PHONE)
    reader.page.evaluate("document.querySelectorAll('details').forEach((fold) => (fold.open = true))")
    assert reader.page.evaluate("[document.documentElement.scrollWidth, innerWidth]") == [390, 390]
    reader.page.locator(FIRST).scroll_into_view_if_needed()
    reader.page.touchscreen.tap(*reader.on_screen(reader.places("S2")[44]))
    reader.page.wait_for_selector("#readout .barcode")
    assert reader.facts()["gene7"].startswith(f"{study.sections['S2'][44, 'GENE7'].X.sum()} of ")


def test_nothing_is_wider_than_the_paper(open_report, study):
    page = open_report(study.atlas, viewport={"width": PAPER_WIDTH, "height": 1000}).page
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    assert page.evaluate(_BEYOND_THE_EDGE) == []
    assert page.locator("main table:not(:has(thead))").count() == 0  # which is repeated on every sheet


@pytest.fixture(scope="module")
def sheets(reader, study):
    """For each sheet of the printed report, its words from the top down: text, left, top, right, bottom."""
    reader.visit().page.pdf(path=study.results / "report.pdf", format="A4")
    printed = subprocess.check_output(["pdftotext", "-bbox", study.results / "report.pdf", "-"], text=True)
    pages = ElementTree.fromstring(printed).iterfind(".//{*}page")
    words = [
        [(word.text, *(float(word.get(key)) for key in ("xMin", "yMin", "xMax", "yMax"))) for word in page]
        for page in pages
    ]
    return [sorted(own, key=lambda word: (round(word[4]), word[1])) for own in words]


def bare(text):
    return "".join(text.replace(MARK, "").replace("\u26a0", "").replace("\ufe0e", "").split())


@needs_poppler
def test_on_paper_no_words_lie_on_each_other(sheets):
    for number, words in enumerate(sheets, start=1):
        boxes = np.array([word[1:] for word in words])
        shared = (np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(boxes[:, None, :2], boxes[:, :2])).clip(0)
        covered = np.triu(shared.prod(axis=2) / (boxes[:, 2:] - boxes[:, :2]).prod(axis=1).clip(1), 1) > 0.6
        assert [(words[i][0], words[j][0]) for i, j in np.argwhere(covered)] == [], number


@needs_poppler
def test_on_paper_no_sheet_ends_with_a_heading(reader, sheets):
    headings = {bare(text) for text in reader.texts("main :is(h2, h3, .contrast > summary, figcaption)")}
    for words in sheets:
        assert bare("".join(word[0] for word in words if word[4] > words[-1][4] - 3)) not in headings


@needs_poppler
@pytest.mark.parametrize(("card", "heading"), [("#self-test", "Bias"), ("#type-fit", "Contrast")])
def test_on_paper_a_continued_table_has_its_heading(reader, study, sheets, card, heading):
    """80 rows take more than one sheet."""
    printed = subprocess.check_output(["pdftotext", "-raw", study.results / "report.pdf", "-"], text=True)
    rows = [bare("".join(row[:4])) for row in reader.rows(card)]
    holding = [text for text in map(bare, printed.split("\f")) if any(row in text for row in rows)]
    assert len(holding) > 1
    assert all(heading in text for text in holding)


@needs_poppler
def test_on_paper_a_comparison_starts_on_the_sheet_of_its_plot(sheets):
    texts = [bare("".join(word[0] for word in words)) for words in sheets]
    starts = [text for text in texts if "donorswithbothlabels" in text]
    assert len(starts) > 5
    assert all(text.count("donorswithbothlabels") == text.count("Eachdonor'sshare") for text in starts)

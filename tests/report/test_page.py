import csv
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from benchmarks import runs, scenarios
from spotatlas.cli.simulate import make_section, make_tissue

MARKUP, FORMULA, CLOSER = "<img src=x onerror=alert(1)>", "=1+1", "</script><script>alert(2)</script>"
SECTIONS, TYPES = ["plain", MARKUP, FORMULA, CLOSER], ["Type 01", "Type 02", MARKUP, FORMULA, CLOSER]
SIDE = 8

# The canvas's colour at the centre of each spot.
COLOURS = """([id, number]) => {
  const bytes = Uint8Array.from(atob(document.getElementById(`spots-${number}`).textContent), (c) => c.charCodeAt(0));
  const count = +document.getElementById(`spots-${number}`).dataset.count;
  const canvas = document.getElementById(id);
  const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d", { willReadFrequently: true });
  copy.drawImage(canvas, 0, 0);
  const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
  const at = Array.from(new Uint16Array(bytes.buffer, 0, 2 * count), (v) => Math.round((v / 65535) * canvas.width));
  return at.slice(count).map((y, i) => [0, 1, 2].map((channel) => data[4 * (y * canvas.width + at[i]) + channel]));
}"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    tissue = make_tissue(600, len(TYPES))
    signatures = tissue.signatures.set_axis(TYPES, axis=1).rename(index={"GENE0": MARKUP})
    tissue = replace(tissue, signatures=signatures)
    sections = {name: make_section(tissue, SIDE**2, seed=seed) for seed, name in enumerate(SECTIONS)}

    # An image that is black only under the first spots, and genes that no type explains in those of another section.
    library = sections["plain"].uns["spatial"]["section"]
    image = library["images"]["lowres"] = np.full((300, 400, 3), 255, np.uint8)
    for x, y in (sections["plain"].obsm["spatial"][:5] * library["scalefactors"]["tissue_lowres_scalef"]).astype(int):
        image[y - 4 : y + 4, x - 4 : x + 4] = 0
    counts = sections[MARKUP].X.toarray()
    counts[:30, :12] += 30
    sections[MARKUP].X = sparse.csr_matrix(counts)
    del sections[CLOSER].uns["spatial"]

    folder, columns = tmp_path_factory.mktemp("page"), {MARKUP: [FORMULA, CLOSER] * 2}
    return runs.finish(scenarios.untrained(folder, tissue, sections, columns=columns, chunking={"max_spots": 200}))


def show(page, section, layer):
    page.select_option("#section", label=section)
    page.select_option("#layer", label=layer)
    page.wait_for_function("(text) => document.getElementById('map').dataset.shows === text", arg=f"{section}: {layer}")


def brightness(page, section, canvas="map"):
    """Viridis rises steadily in it."""
    return np.array(page.evaluate(COLOURS, [canvas, SECTIONS.index(section)])) @ [0.3, 0.6, 0.1]


@pytest.mark.slow
def test_the_drawn_values_follow_section_and_type_on_one_scale(results, open_report):
    page, cells = open_report(results), pd.read_csv(results / "tables/cells.csv")
    page.fill("#opacity", "1")
    page.select_option("#measure", "cells")
    for name in ("Type 01", "Type 02"):
        drawn = []
        for section in SECTIONS:
            show(page, section, name)
            drawn.extend(brightness(page, section))
        assert stats.spearmanr(drawn, cells[name]).statistic > 0.99
    assert np.ptp(brightness(page, CLOSER, "beside")) > 20


@pytest.mark.slow
def test_spots_lie_where_they_do_in_the_image(results, open_report):
    page = open_report(results)
    page.fill("#opacity", "0")
    show(page, "plain", "Type 02")
    assert list(np.flatnonzero(brightness(page, "plain") < 128)) == [0, 1, 2, 3, 4]


@pytest.mark.slow
def test_pointing_at_a_spot_gives_its_value(results, open_report):
    page, proportions = open_report(results), pd.read_csv(results / "tables/proportions.csv")
    page.select_option("#measure", "proportion")
    show(page, "plain", "Type 01")
    side = page.locator("#map").bounding_box()["width"]
    page.hover("#map", position={"x": 0.14 * side, "y": 0.15 * side})
    assert float(page.inner_text("#tip").rstrip("%")) == pytest.approx(100 * proportions["Type 01"][0], abs=0.7)


@pytest.mark.slow
def test_the_verdict_leads_to_a_map_of_the_unexplained_genes(results, open_report):
    page = open_report(results)
    assert "Fit of the reference" in page.locator("#verdict h3").first.inner_text()
    page.click("a[data-layer=group-0]")
    page.wait_for_selector("#map[data-shows*=Unexplained]")
    assert page.inner_text("#map-title").endswith(f" in {MARKUP}")
    drawn = brightness(page, MARKUP)
    assert drawn[:30].min() > drawn[30:].max()


@pytest.mark.slow
def test_names_stay_text_through_every_control(results, open_report):
    page = open_report(results)
    show(page, MARKUP, CLOSER)
    assert page.inner_text("#map-title") == f"{CLOSER} in {MARKUP}"
    page.select_option("#overview-by", label=MARKUP)
    assert page.locator("#overview h4").all_inner_texts() == [FORMULA, CLOSER]
    page.select_option("#composition-by", label=MARKUP)
    page.select_option("#composition-of", label=MARKUP)
    assert page.locator("#bars > span").all_inner_texts() == [f"{FORMULA} (2 sections)", f"{CLOSER} (2 sections)"]
    page.select_option("#layer", label="Regions")
    page.locator(".tile", has_text=CLOSER).click()
    assert page.inner_text("#beside-title") == "This section has no image"
    assert f"{MARKUP}: {CLOSER} against {FORMULA}" in page.inner_text("#conditions")
    assert page.locator("#seams tr").count() == 3
    assert page.locator("img").count() == 0


def test_no_table_holds_a_formula(results):
    texts = {
        cell
        for path in results.glob("tables/**/*.csv")
        for row in csv.reader(path.read_text().splitlines())
        for cell in row
    }
    assert {MARKUP, f"'{FORMULA}"} <= texts
    assert FORMULA not in texts
    assert len(list(results.glob("tables/loupe/*.csv"))) == len(SECTIONS)


def test_the_methods_describe_this_run(results):
    methods = (results / "methods.txt").read_text()
    for words in ("5 cell types onto 256 spots of 4 sections", "in 2 chunks", "Welch's t-test", "Benjamini Y"):
        assert words in methods

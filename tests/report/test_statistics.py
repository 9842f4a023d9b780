"""A study with planted findings, as a reader meets it."""

import pandas as pd
import pytest

from benchmarks import runs
from benchmarks.studies import Layout, Study
from spotatlas.atlas.reader import AtlasFile

STUDY = Study(
    0, Layout(5, 5), n_types=5, n_genes=500, side=14, n_raised=10, has_labels=True, tumour_fold=6, gradient=0.7
)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, sections = tmp_path_factory.mktemp("findings"), STUDY.sections()
    sheet = runs.write_sheet(folder, sections.items(), **STUDY.sheet[["donor", "condition"]].to_dict("list"))
    config = {"mapping": {"priors": "cell2location"}, "spots": {"pitch_um": 100}}
    runs.plan(folder, sheet, STUDY.tissue.signatures, analysis=STUDY.analysis.model_dump(), **config)
    truth = {name: section.obsm["truth"] for name, section in sections.items()}
    return runs.finish(runs.fill_in(folder, truth, pd.Series(STUDY.tissue.platform, STUDY.levels.index)))


@pytest.fixture(scope="module")
def page(open_report, results):
    return open_report(AtlasFile(results / "atlas.h5ad")).page


def search(page, text):
    page.fill("#gene-search", "")
    page.wait_for_selector("#gene-result:empty", state="attached")
    page.fill("#gene-search", text)
    page.wait_for_selector("#gene-result > *")
    return page.inner_text("#gene-result")


def test_any_gene_has_its_result_in_each_type_or_the_reason_why_not(page, results):
    tested = pd.read_csv(results / "tables/differential_expression.csv")
    row = tested.loc[tested["p_value"].idxmax()]  # far below the rows that the page lists
    shown = search(page, row["gene"].lower())
    assert f"{row['cell_type']}\t{2 ** round(row['log2_fold_change'], 3):.2f} (" in shown
    reasons = pd.read_csv(results / "tables/genes_not_tested.csv").set_index("gene").loc[row["gene"], STUDY.types]
    for name, reason in reasons.dropna().items():
        assert any(name in line and line.endswith(reason) for line in shown.splitlines())
    assert "No compared section has a gene called ENE49. Names like it: " in search(page, "ENE49")


def test_a_volcanos_dots_have_names(page, results):
    surest = pd.read_csv(results / "tables/differential_expression.csv").nsmallest(1, "p_value")["gene"].item()
    label = page.locator("[data-volcano] .gene").first
    assert label.text_content() == surest
    label.scroll_into_view_if_needed()
    page.wait_for_timeout(200)  # a scroll hides the tip
    x, y = label.evaluate("""(text) => {
      const beside = text.getAttribute("text-anchor") ? 5 : -5;
      const dot = new DOMPoint(+text.getAttribute("x") + beside, text.getAttribute("y") - 3);
      const { x, y } = dot.matrixTransform(text.getScreenCTM());
      return [x, y];
    }""")
    page.mouse.move(x, y)
    assert page.wait_for_selector("#tip").inner_text().startswith(f"{surest}: ")


def test_each_donor_has_a_line_that_rises_into_the_tumour(page):
    card = page.locator("#labels details[open]")
    assert "tumour" in card.locator("summary").inner_text()
    assert card.locator("tr.found").first.inner_text().startswith("Type 01")
    lines = [each.replace("L", " ").split() for each in card.locator(".donors").first.get_attribute("d").split("M")[1:]]
    is_tumour_right = "Right: tumour" in card.locator("figcaption").inner_text()
    assert [float(right) < float(left) for _, left, _, right in lines] == [is_tumour_right] * 10


def test_the_gradient_is_drawn_and_leads_to_its_map(page):
    found = page.locator("#distance tr:has(.found)").all_inner_texts()
    assert {text.split("\t")[0][:7] for text in found} == {"Type 01", "Type 02"}
    assert page.locator("#distance svg .found polyline").count() == 2
    page.click("text=Show the distance on the maps")
    page.wait_for_selector("#viewer[aria-busy=false]")
    assert page.input_value("#map") == "distance"

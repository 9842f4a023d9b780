import numpy as np
import pandas as pd
import pytest

import spotatlas
from benchmarks.measures import correlation
from spotatlas.cli.simulate import make_section, make_tissue
from tests.nuclei.slides import TRUE_COUNTS, section, stain
from tests.project import Project

pytestmark = pytest.mark.slow


def test_the_image_gives_the_atlas_its_cells_and_the_report_its_crops(tmp_path):
    project = Project(tmp_path, n_genes=80, n_types=3)
    project.configure(mapping={"cells_per_spot": None}, nuclei={"from_image": True})
    stain(0.5).save(tmp_path / "Jane Doe.tif")
    project.add_section("<A>", section(0.5), image_path="Jane Doe.tif", microns_per_pixel=0.5).run()

    atlas, page = project.atlas(), (project.results / "report.html").read_text()
    np.testing.assert_array_equal(atlas.obs["nuclei"], TRUE_COUNTS)
    assert atlas.obsm["cells"].to_numpy().sum() == pytest.approx(TRUE_COUNTS.sum(), rel=0.1)
    card = page[page.index('id="nuclei"') :].partition("</table>")[0]
    assert card.count("data:image/webp") == 3
    assert "<A>" not in card
    assert "Jane Doe" not in page
    assert not project.due()

    stain(0.5).rotate(180).save(tmp_path / "Jane Doe.tif")
    project.run("plan")
    np.testing.assert_array_equal(pd.read_csv(project.results / "tables/nuclei.csv")["count"], TRUE_COUNTS[::-1])


@pytest.mark.filterwarnings(r"ignore:.* \((warn|fail)\):UserWarning")
def test_under_tuned_a_spots_count_sets_its_cells_and_leaves_its_proportions():
    tissue = make_tissue(500, 4)
    spots = make_section(tissue, 100, detection_alpha=5)
    true_cells = spots.obsm.pop("truth").sum(axis=1).to_numpy()
    spots.obs["counted"] = np.where(np.arange(100) < 90, (2 * true_cells).round(), np.nan)
    settings = {"label": None, "cells_per_spot": 8, "priors": "tuned", "threads": 1, "progress": False}
    without = spotatlas.deconvolve(spots, tissue.signatures, **settings)
    exact = {"nuclei_column": "counted", "nuclei_error": 0.03}  # they are off only by their rounding
    atlas = spotatlas.deconvolve(spots, tissue.signatures, **exact, **settings)

    cells, before = (each.obsm["cells"].sum(axis=1).to_numpy() for each in (atlas, without))
    assert cells[:90].sum() == pytest.approx(spots.obs["counted"].sum(), rel=0.05)
    assert correlation(cells[:90], true_cells[:90]) > 0.95 > correlation(before[:90], true_cells[:90])
    assert cells[90:].sum() == pytest.approx(2 * before[90:].sum(), rel=0.2)  # they take the counted spots' scale
    np.testing.assert_allclose(atlas.obsm["proportions"], without.obsm["proportions"], atol=1e-4)

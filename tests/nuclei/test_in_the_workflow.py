import numpy as np
import pandas as pd
import pytest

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

from functools import partial

import pytest

import spotatlas
from benchmarks.runs import write_section
from spotatlas.cli.simulate import make_reference
from tests.api.study import SECTIONS, TISSUE, without_images
from tests.manual import examples
from tests.project import ROOT


@pytest.mark.slow
@pytest.mark.xdist_group("stock")
@pytest.mark.filterwarnings(r"ignore:.* \((warn|fail)\):UserWarning")  # the verdicts on so few spots
@pytest.mark.filterwarnings("ignore:unclosed file.*colocation/:ResourceWarning")  # cell2location's
def test_the_python_examples_run_with_and_without_an_image(project_folder, figures, monkeypatch):
    """Among them is cell2location's run_colocation. `make test-spatialdata` runs those that need SpatialData."""
    has_image = (project_folder / "results").resolve().parent.name.startswith("stained")
    (project_folder / "demo").mkdir()
    section = (SECTIONS if has_image else without_images(SECTIONS))["section1"]
    write_section(section, project_folder / "demo/section1.h5ad")
    make_reference(TISSUE, 10).write_h5ad(project_folder / "demo/reference.h5ad")
    monkeypatch.setattr(spotatlas, "deconvolve", partial(spotatlas.deconvolve, method="means", threads=1))

    names = {}
    for example in examples("python"):
        if "spatialdata" not in example:
            exec(example, names)

    assert names["fits"]["n_fact3"]["mod"].cell_type_fractions.shape == (4, 3)
    assert list(project_folder.glob("colocation/*/spatial/*_ssection1_*.pdf"))  # it only prints why it drew none
    assert names["one_type"].shape == (4, 600)
    assert names["spatial"].obsm["proportions"].sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-5)
    assert (project_folder / "figure.pdf").stat().st_size > 5000


def test_every_public_name_has_its_heading():
    page = (ROOT / "docs/python.md").read_text()
    assert [name for name in spotatlas.__all__ if f"\n## {name}\n" not in page] == []
    assert all(getattr(spotatlas, name) for name in spotatlas.__all__)

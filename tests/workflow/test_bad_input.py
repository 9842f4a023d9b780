"""What is wrong reaches the console before anything trains."""

import anndata as ad
import numpy as np
import pytest

from spotatlas.cli.simulate import make_section
from tests.project import Project

pytestmark = pytest.mark.slow


def not_counts(project):
    section = make_section(project.tissue, 20)
    section.X = np.log1p(section.X)
    project.add_section("logged", section)


def too_few_genes(project):
    project.add_section("panel", make_section(project.tissue, 20)[:, :30].copy())


def misspelt_condition_in_one_file(project):
    sections = {name: make_section(project.tissue, 20) for name in "ab"}
    atlas = ad.concat(sections, label="section", index_unique="-")
    atlas.obs["condition"] = np.repeat(["ill", "well"], 20)
    atlas.write_h5ad(project.folder / "all.h5ad")
    project.configure(samples="all.h5ad", analysis={"compare": "conditoin"})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (not_counts, "normalised"),
        (too_few_genes, "panel"),
        (misspelt_condition_in_one_file, "Did you mean 'condition'?"),
        (lambda project: project.configure(reference={"label": "celltype"}), "Did you mean 'cell_type'?"),
        (lambda project: project.configure(mapping={"detection_aplha": 20}), "Did you mean 'detection_alpha'?"),
        (lambda project: project.configure(samples="nowhere.tsv"), "nowhere.tsv does not exist"),
        (lambda project: project.configure(chunking={"memory_gb": 0.1}), "Raise chunking.memory_gb"),
    ],
)
def test_the_run_stops_with_the_cause(tmp_path, spoil, message):
    project = Project(tmp_path).use_reference().add_section("fine", 20)
    spoil(project)

    console = project.run(fails=True, detail=())

    assert message in "".join(console.splitlines()[-3:])
    assert "Traceback" not in console
    assert "fit_" not in console

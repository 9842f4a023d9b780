"""The other ways through the workflow."""

import re

import anndata as ad
import numpy as np
import pandas as pd
import pytest

from benchmarks.measures import correlation, proportions
from spotatlas.cli.simulate import make_section
from tests.engine.problems import DATA, needs_real_data
from tests.manual import commands, examples, shell
from tests.project import Project

pytestmark = pytest.mark.slow


def test_both_stock_loops_on_one_file_of_sections(tmp_path):
    project = Project(tmp_path, n_genes=200).use_reference(method="cell2location", batch="batch")
    sections = {name: make_section(project.tissue, 30, seed=seed) for seed, name in enumerate("ab")}
    ad.concat(sections, label="slide", index_unique="-").write_h5ad(tmp_path / "all.h5ad")
    project.configure(samples="all.h5ad", section_key="slide")
    project.configure(mapping={"priors": "cell2location", "engine": "cell2location", "max_steps": 40})

    assert "Read these checks first: Convergence (fail)" in project.run()

    record = project.fit(1).record
    assert (record.engine, record.steps) == ("cell2location", 40)
    assert np.mean(record.losses[-10:]) < np.mean(record.losses[:10])
    assert project.atlas().obs["section"].value_counts().to_dict() == {"a": 30, "b": 30}
    signatures = pd.read_csv(project.results / "signatures.csv", index_col=0)
    assert correlation(signatures, project.tissue.signatures.loc[signatures.index]) > 0.99
    assert (project.results / "report.html").exists()


def test_local_gpu_gives_concurrent_jobs_different_devices(tmp_path):
    project = Project(tmp_path, n_genes=200).use_reference(method="means").add_section("A", 60)
    project.configure(mapping={"priors": "cell2location", "max_steps": 10}, cluster={"request_gpu": True})
    project.configure(chunking={"max_spots": 30, "globals": "independent"})

    shell(commands("CUDA_VISIBLE_DEVICES").rstrip() + " --until merge", tmp_path)

    taken = {re.search(r"CUDA_VISIBLE_DEVICES=(.*)", project.log(f"fit_chunk/{chunk}"))[1] for chunk in "12"}
    assert taken == {"0", "2"}
    assert len(project.atlas().uns["spotatlas"]["models"]) == 2


def test_as_a_module_with_counted_nuclei(tmp_path):
    project = Project(tmp_path, n_genes=200).add_section("A", 40)
    counted = pd.Series([30, 3] * 10, project.truth["A"].index[:20], name="count").rename_axis("barcode")
    counted.reset_index().assign(section="A").to_csv(tmp_path / "nuclei.csv", index=False)
    project.configure(nuclei={"path": "nuclei.csv", "error": 0.02}, mapping={"max_steps": 300})
    (tmp_path / "config/config.yaml").rename(tmp_path / "config/spotatlas.yaml")
    (tmp_path / "Snakefile").write_text(*examples("snakemake"))

    project.run()

    cells = project.atlas().obsm["cells"].sum(axis=1).to_numpy()
    np.testing.assert_allclose(cells[:20], counted, rtol=0.25)


def test_the_pilot_finds_that_the_prior_matters_where_detection_varies(tmp_path):
    project = Project(tmp_path, n_genes=300)
    project.add_section("<b>uneven</b>", make_section(project.tissue, 300, detection_alpha=2))
    project.configure(mapping={"priors": "cell2location", "max_steps": 450, "pilot": {"spots": 150}})

    assert "Open results/pilot/pilot.html." in project.run("pilot")

    (assay,) = project.json("pilot/pilot.json")["assays"]
    assert assay["n_spots"] == 150
    assert assay["choices"]["prior"]["cells_moved"] > 2 * assay["choices"]["seed"]["cells_moved"]
    page = (project.results / "pilot/pilot.html").read_text()
    assert "The detection prior matters here" in page
    assert "&lt;b&gt;uneven" in page
    assert not [*project.results.glob("atlas.h5ad"), *project.results.glob("work/fits/*")]


@needs_real_data
@pytest.mark.parametrize(("priors", "most"), [("cell2location", 0.045), ("tuned", 0.051)])
def test_seqfish_cortex_from_the_raw_reference_to_the_report(tmp_path, priors, most):
    """These spots are sums of the reference's own cells, which favours signatures that are not shrunk. So the tuned
    priors are held to RCTD's error."""
    data = DATA / "seqfish_cortex"
    project = Project(tmp_path).configure(samples=str(data / "spatial.h5ad"), mapping={"cells_per_spot": 11})
    project.configure(reference={"signatures": None, "path": str(data / "reference.h5ad")}, mapping={"priors": priors})

    project.run()

    atlas = project.atlas()
    truth = pd.read_csv(data / "truth_cell_counts.csv", index_col=0)
    truth = truth.loc[atlas.obs["barcode"], atlas.uns["spotatlas"]["cell_types"]]
    rmse = np.sqrt(((atlas.obsm["proportions"].to_numpy() - proportions(truth)) ** 2).mean(axis=1)).mean()
    print(f"RMSE {rmse:.4f}")
    assert rmse <= most
    assert (project.results / "report.html").exists()

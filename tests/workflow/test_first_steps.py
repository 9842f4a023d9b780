"""What the README has a new user do."""

import pytest

from tests.manual import commands, shell
from tests.project import Project, check_demo_results

pytestmark = pytest.mark.slow


def test_the_shipped_config_runs_unedited_on_the_demo(tmp_path):
    printed = shell("spotatlas init . && spotatlas demo && snakemake --cores 1", tmp_path)

    check_demo_results(tmp_path)
    lines = printed.splitlines()
    assert lines[-1].startswith("Open results/report.html. Every check passed.")
    assert len(lines) < 40, printed
    assert printed.index("1,600 spots in 4 sections") < printed.index("fit_chunk: Estimate")
    assert "rule fit_chunk:" in next(tmp_path.glob(".snakemake/log/*")).read_text()
    assert "report.html" not in shell(commands("snakemake plan"), tmp_path)


def test_a_folder_of_runs_gets_to_the_plan(tmp_path):
    runs = Project(tmp_path / "runs").add_section("A", 30).add_section("B", 20)

    shell(commands("spotatlas init my-atlas").replace("/data/spaceranger", "runs"), tmp_path)
    runs.use_reference()
    config = tmp_path / "my-atlas/config/config.yaml"
    config.write_text(config.read_text().replace("demo/reference.h5ad", "../runs/reference.h5ad"))

    assert "50 spots in 2 sections, and 5 cell types" in shell(commands("snakemake plan"), tmp_path / "my-atlas")

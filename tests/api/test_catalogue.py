import pytest
import yaml

from tests.project import ROOT, Project

# What snakedeploy writes, with a path in place of the repository's address.
DEPLOYED = f"""
configfile: "config/config.yaml"

module spotatlas_workflow:
    snakefile: "{ROOT}/workflow/Snakefile"
    config: config

use rule * from spotatlas_workflow
"""


def test_the_repository_has_what_the_snakemake_catalogue_looks_for():
    readme = (ROOT / "README.md").read_text().lower()
    assert "snakemake" in readme
    assert "workflow" in readme
    assert "samples.tsv" in (ROOT / "config/README.md").read_text()
    assert yaml.safe_load((ROOT / ".snakemake-workflow-catalog.yml").read_text())["usage"]["software-stack-deployment"]


@pytest.mark.slow
def test_a_deployed_workflow_plans_to_reach_the_report(tmp_path):
    project = Project(tmp_path, n_genes=200).add_section("A", 20)
    (tmp_path / "Snakefile").write_text(DEPLOYED)
    assert {"ingest", "export_tables", "report"} <= project.due()

import shutil

import pytest
import yaml

from tests.manual import shell
from tests.project import ROOT, Project

# What snakedeploy writes, with a local repository in place of GitHub's.
DEPLOYED = """
configfile: "config/config.yaml"

module spotatlas_workflow:
    snakefile: gitfile("{repository}", path="workflow/Snakefile", tag="release")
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
    repository, project = tmp_path / "repository", Project(tmp_path / "project", n_genes=200).add_section("A", 20)
    shutil.copytree(ROOT / "workflow", repository / "workflow")
    commit = "git -c user.name=test -c user.email=test@example.org commit --message release"
    shell(f"git init\ngit add workflow\n{commit}\ngit tag release", repository)
    (project.folder / "Snakefile").write_text(DEPLOYED.format(repository=repository))
    assert {"ingest", "export_tables", "report"} <= project.due()

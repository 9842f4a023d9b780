"""Dry runs with other schedulers' real plugins. Installed for good, they would slow every start of Snakemake."""

import re

import pytest

from tests.manual import shell
from tests.project import Project

pytestmark = pytest.mark.install
ASKS_FOR = {
    "lsf": "lsf_extra=-gpu num=2",
    "sge": "sge_extra=-l gpu=2",
    "htcondor": "request_gpus=2",
    "kubernetes": "gpu=2, gpu_manufacturer=nvidia",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("executors"), n_genes=90).add_section("A", 30)
    project.configure(mapping={"gpus": 2, "device": "auto"}, cluster={"account": "lab"})
    plugins = " ".join(f"snakemake-executor-plugin-{name}" for name in ASKS_FOR)
    shell(f"pip install --quiet --target plugins --no-deps {plugins}", project.folder)
    shell(
        "pip install --quiet --target plugins 'htcondor<25' 'kubernetes<33' snakemake-storage-plugin-fs", project.folder
    )
    return project


@pytest.mark.parametrize("executor", ASKS_FOR)
def test_a_dry_run_asks_each_executor_for_gpus_in_its_own_words(project, executor):
    storage = "--default-storage-provider fs --default-storage-prefix ." if executor == "kubernetes" else ""
    command = f"PYTHONPATH=$PYTHONPATH:plugins snakemake probe --dry-run --executor {executor} --jobs 9 {storage}"
    (resources,) = re.findall("resources: .*", shell(command, project.folder))
    assert ASKS_FOR[executor] in resources
    assert not re.search("slurm|nodes|gres|qos", resources)

import re
import shutil

import pytest

from tests.project import Project

pytestmark = pytest.mark.slow


def test_a_dry_run_shows_what_its_profile_would_ask_for_and_needs_no_slurm(tmp_path):
    project = Project(tmp_path, n_genes=90).add_section("A", 30)
    project.configure(mapping={"device": "auto"}, cluster={"gpu_request": "gres", "gpu_account": "lab"})
    (tmp_path / "bin").mkdir()
    for program in ("bash", "which"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    process = project.start("probe", "--dry-run", "--profile", "slurm-gpu", environment={"PATH": f"{tmp_path}/bin"})
    assert re.search(r"resources: .*gres=gpu:1, nodes=1, slurm_account=lab", project.finish(process))
    assert re.search(r"resources: tmpdir=\S+ gpu=1, runtime", project.run("probe", "--dry-run"))

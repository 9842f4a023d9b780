"""Installs with nothing borrowed from this environment. Each takes minutes: `make test-install` runs them."""

import shutil

import pytest

from benchmarks.measures import DATA
from tests.manual import commands, shell
from tests.project import ROOT, check_demo_results

pytestmark = pytest.mark.install
NEW_PROJECT = "spotatlas init project\ncd project\nspotatlas demo\n"


def built_wheel(folder):
    left_out = shutil.ignore_patterns(".*", "results", "logs", "demo", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, folder / "source", symlinks=True, ignore=left_out)
    shell("python -m build --wheel --outdir wheel source", folder)
    shutil.rmtree(folder / "source")
    return next(folder.glob("wheel/*.whl"))


def git_url(_):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_install_runs_to_the_report_away_from_the_checkout(tmp_path, source):
    install = commands("python3 -m venv").replace("~/", f"{tmp_path}/")
    install = install.replace("/path/to/the/clone", str(source(tmp_path)))
    where = "python -c 'import spotatlas; print(spotatlas.SNAKEFILE)'"
    doctor = "spotatlas doctor || true"  # it rightly fails where Slurm is installed and not running

    script = f"{install}{NEW_PROJECT}{doctor}\nsnakemake --cores 2\n{where}"
    printed = shell(script, tmp_path, PYTHONPATH="", PIP_QUIET="2")

    assert "ok   Versions: spotatlas" in printed
    assert printed.splitlines()[-1].startswith(f"{tmp_path}/spotatlas-env/")
    check_demo_results(tmp_path / "project")
    if source is built_wheel and (DATA / "seqfish_cortex").exists():
        compare = f"python {ROOT}/tests/install/same_answer.py {DATA}/seqfish_cortex 11"
        assert "The same answer" in shell(f"source spotatlas-env/bin/activate\n{compare}", tmp_path, PYTHONPATH="")


@pytest.mark.skipif(not shutil.which("conda"), reason="conda is not on the PATH")
def test_jobs_run_in_the_conda_environment(tmp_path):
    printed = shell(NEW_PROJECT + commands("--sdm conda").replace("--profile slurm-gpu", "--cores 2 -p"), tmp_path)

    assert "Activating conda environment" in printed
    check_demo_results(tmp_path / "project")

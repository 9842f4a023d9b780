"""The package shows its stages. import-linter holds their order, from pyproject.toml."""

import re
import subprocess
import sys

from tests.project import ROOT

PACKAGE = ROOT / "src/spotatlas"
SOURCES = [path for path in PACKAGE.rglob("*.py") if "workflow" not in path.relative_to(PACKAGE).parts]
HEAVY = {"torch", "pyro", "cell2location", "scvi", "lightning", "triton"}


def test_the_top_level_holds_only_folders_and_the_public_api():
    assert {path.name for path in PACKAGE.iterdir() if path.is_file()} == {"__init__.py", "py.typed"}


def test_no_stage_sees_the_config_or_builds_a_results_path():
    scripts = [path.read_text() for path in ROOT.glob("scripts/*.py")]
    assert not [text for text in scripts if re.search(r"snakemake\.config|results/", text)]
    stages = [path for path in SOURCES if path.relative_to(PACKAGE).parts[0] not in ("config", "runtime", "cli", "api")]
    forbidden = r"""\b(Settings|parse_settings|read_sheet)\b|["']results/[\w/.]*["']"""
    assert [path.name for path in stages if re.search(forbidden, path.read_text())] == []


def test_benchmarks_import_no_tests():
    assert not [path for path in ROOT.glob("benchmarks/*.py") if re.search(r"(from|import) tests\b", path.read_text())]


def loaded_by(*modules):
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_parsing_the_workflow_loads_nothing_slow():
    workflow = "".join(path.read_text() for path in [ROOT / "Snakefile", *ROOT.glob("rules/*.smk")])
    loaded = loaded_by("spotatlas.cli.scaffold", *re.findall(r"^from (spotatlas\S*)", workflow, re.MULTILINE))
    assert not loaded & (HEAVY | {"anndata", "scanpy", "numba"})


def test_the_jobs_before_training_load_nothing_slow():
    stages = "inputs.sections.ingest", "plan.build", "analysis.plan_text", "fitting.signatures"
    loaded = loaded_by(*(f"spotatlas.{name}" for name in stages))
    assert not loaded & (HEAVY | {"anndata", "numba", "scipy.stats", "rdata"})


def test_the_kernels_need_only_torch_numba_and_numpy():
    # They are made to look absent, since numba imports SciPy where it can.
    absent = ["pandas", "pyro", "pydantic", "anndata", "scipy"]
    names = "estimate", "cpu", "cpu_spots", "torch_spots", "guide_terms"
    kernels = ", ".join(f"spotatlas.engine.kernels.{name}" for name in names)
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); import {kernels}"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_fused_engine_does_not_wait_for_the_imports_of_cell2location():
    assert loaded_by("spotatlas.engine.fused", "spotatlas.engine.regression") & HEAVY == {"torch"}

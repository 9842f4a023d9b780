import time

from spotatlas.config import MappingModel, SpotFiles, parse_settings
from spotatlas.core.digests import stamp
from spotatlas.plan.schema import Plan
from spotatlas.runtime.declarations import UserFiles, plain
from spotatlas.runtime.execution import adapt_execution, without_traceback
from spotatlas.runtime.freshness import INSTALLATION, Reruns, is_damaged, note_installation, store_is_damaged
from spotatlas.runtime.replanning import note_fitted_plan
from spotatlas.runtime.requests import Requests

FITTED_PLAN = ".snakemake/spotatlas-fitted-plan.json"

with without_traceback():
    settings = parse_settings(config)
    given = UserFiles(settings)
    if workflow.is_main_process:
        note_installation(Path(INSTALLATION))
        note_fitted_plan(Path("results/plan.json"), work=Path("results/work"), note=Path(FITTED_PLAN))

requests = Requests(settings, in_job=workflow.remote_exec)
adapt_execution(workflow, requests)

SUMMARY = ["results/work/reference_summary.npz"] if settings.uses_cells else []
COUNTED = ["results/work/nuclei.json"] if settings.nuclei.from_image else []
HELD_OUT = ["results/work/held_out_cells.npz"] if settings.uses_cells else []

# What the stages after the plan read.
PLANNED = dict(
    plan="results/plan.json",
    selection="results/work/selection.npz",
    sections="results/work/sections/index.json",
    signatures="results/signatures.csv",
)


wildcard_constraints:
    chunk=r"\d+",


def declare(**values):
    """A stage's settings. They come from a function, or Snakemake would take braces in users' text for wildcards."""
    return lambda wildcards: plain(values)


def declare_untracked(**values):
    """Settings whose change alone does not run the stage again. Snakemake ignores a function that takes `input`."""
    return lambda wildcards, input: plain(values)


def as_inputs(paths):
    """Snakemake cannot have a brace in a file's name, nor a date in the future, as a zip from another time zone gives.

    A rule's `stamp` of users' files follows those too, and the many files of a .zarr store.
    """
    return [path for path in paths if ".zarr/" not in path and "{" not in path and Path(path).stat().st_mtime <= time.time()]


def current_plan():
    return Plan.load(checkpoints.plan_chunks.get().output.plan)


reruns = Reruns(workflow, current_plan)
again_if, again_unless_current = reruns.again_if, reruns.again_unless_current


def chunk_fingerprint(plan, wildcards):
    return plan.chunk(wildcards.chunk).fingerprint


def globals_fingerprint(plan, wildcards):
    return plan.chunk(wildcards.chunk).globals_fingerprint


def summary_once_planned(wildcards):
    """Or a dry run would announce a regression before the plan can tell whether one is due."""
    checkpoints.plan_chunks.get()
    return SUMMARY


def shared_globals(wildcards):
    plan = current_plan()
    return [f"results/work/globals/{name}.npz" for name in plan.assay(plan.chunk(wildcards.chunk).assay).globals_chunks]


def all_fits(wildcards):
    return [f"results/work/fits/{chunk.name}.npz" for chunk in current_plan().chunks]


def all_globals(wildcards):
    return [f"results/work/globals/{name}.npz" for name in current_plan().globals_chunks]

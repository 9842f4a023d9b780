import os

from snakemake.io import IOFile

from spotatlas.core.receipts import is_current
from spotatlas.runtime.freshness import is_damaged, note_installation, store_is_damaged
from spotatlas.runtime.replanning import note_fitted_plan

# An input of every rule that does not train. It is renewed when spotatlas is, or when Snakemake's records are lost.
INSTALLATION = ".snakemake/spotatlas-installation"
FITTED_PLAN = ".snakemake/spotatlas-fitted-plan.json"
if workflow.is_main_process:
    without_traceback(note_installation, Path(INSTALLATION))
    note_fitted_plan(Path("results/plan.json"), work=Path("results/work"), note=Path(FITTED_PLAN))


def again_if(has_fault, *outputs):
    """An input function that adds no input, and has the rule run again if one of these outputs is faulty or lost."""

    def is_due(path):
        # Behind a finished atlas, Snakemake would not miss the file, nor see any change in what it was made from.
        return has_fault(path) if Path(path).exists() else Path("results/atlas.h5ad").exists()

    def check(wildcards):
        workflow.dag.forcefiles.update(filter(is_due, outputs))
        return []

    return check


def again_unless_current(file, receipt, fingerprint, benchmark=None):
    """The same for a rule that trains. Its receipt decides, against `fingerprint(plan, wildcards)`."""

    def check(wildcards):
        outputs = [Path(path.format(**wildcards)) for path in (receipt, file)]
        if not is_current(*outputs, fingerprint(current_plan(), wildcards)):
            workflow.dag.forcefiles.add(str(outputs[1]))
        elif workflow.is_main_process:
            # Snakemake dates a job by its benchmark file too.
            timed = [Path(benchmark.format(**wildcards))] if benchmark else []
            keep_after_upgrade([*outputs, *filter(Path.exists, timed)])
        return []

    return ancient(check)


def keep_after_upgrade(outputs):
    """Do as `snakemake --touch` and `--cleanup-metadata` would, or new scripts and rules would train it again."""
    installed = os.stat(INSTALLATION).st_mtime_ns
    if min(path.stat().st_mtime_ns for path in outputs) < installed:
        for path in outputs:
            os.utime(path, ns=(installed, installed))
            workflow.persistence.cleanup_metadata(IOFile(str(path)))


def record_kept_jobs():
    """Give those jobs a record again, which `snakemake --report` needs."""
    for job in workflow.dag.jobs:
        if job.output.get("receipt") and not workflow.persistence.has_metadata(job):
            workflow.async_run(workflow.persistence.finished(job))


def chunk_fingerprint(plan, wildcards):
    return plan.chunk(wildcards.chunk).fingerprint


def globals_fingerprint(plan, wildcards):
    return plan.chunk(wildcards.chunk).globals_fingerprint

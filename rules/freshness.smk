import os

from snakemake.io import IOFile

from spotatlas.core.receipts import is_current
from spotatlas.runtime.freshness import is_damaged, note_installation, store_is_damaged

# An input of every rule that does not train. It is renewed when spotatlas is, or when Snakemake's records are lost.
INSTALLATION = ".snakemake/spotatlas-installation"
if workflow.is_main_process:
    without_traceback(note_installation, Path(INSTALLATION))


def again_if(has_fault, *outputs):
    """An input function that adds no input, and has the rule run again if one of these outputs has the fault."""

    def check(wildcards):
        workflow.dag.forcefiles.update(filter(has_fault, outputs))
        return []

    return check


def again_unless_current(file, receipt, fingerprint):
    """The same for a rule that trains. Its receipt decides, against `fingerprint(plan, wildcards)`."""

    def check(wildcards):
        outputs = [Path(path.format(**wildcards)) for path in (receipt, file)]
        if not is_current(*outputs, fingerprint(current_plan(), wildcards)):
            workflow.dag.forcefiles.add(str(outputs[1]))
        elif workflow.is_main_process:
            keep_after_upgrade(outputs)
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

from pathlib import Path

from snakemake.utils import min_version

from spotatlas.runtime.declarations import refuse_own_outputs
from spotatlas.runtime.jobs import failures, forget_failures
from spotatlas.runtime.last_words import LastWords
from spotatlas.runtime.previous import has_earlier_model, keep_as_previous

min_version("9.27")


if Path("config/config.yaml").exists():

    configfile: "config/config.yaml"


include: "rules/common.smk"
include: "rules/freshness.smk"
include: "rules/resources.smk"
include: "rules/slurm.smk"
include: "rules/execution.smk"
include: "rules/inputs.smk"
include: "rules/plan.smk"
include: "rules/train.smk"
include: "rules/merge.smk"
include: "rules/qc.smk"
include: "rules/analysis.smk"
include: "rules/exports.smk"
include: "rules/report.smk"
include: "rules/pilot.smk"
include: "rules/probe.smk"


rule all:
    default_target: True
    input:
        "results/signatures.csv",
        "results/atlas.h5ad",
        "results/qc.json",
        "results/report.html",
        rules.export_tables.output,
        # Or Snakemake would not make these again when they are deleted.
        rules.analyse.output,
        rules.examine.output,
        "results/methods.txt",
        "results/plan.txt",
        "results/dropped_spots.csv",


rule atlas:
    input:
        "results/atlas.h5ad",


without_traceback(refuse_own_outputs, settings, [path for each in workflow.rules for path in each.output])
last_words = LastWords(report="results/report.html", qc="results/qc.json", pilot="results/pilot/pilot.html")


onstart:
    forget_failures("logs")
    check_cluster()
    if has_earlier_model(Path("results/atlas.h5ad"), settings.mapping.extend):
        without_traceback(keep_as_previous, Path("results"))


onsuccess:
    record_kept_jobs()
    for line in last_words.lines():
        logger.info(line)


onerror:
    logger.error(failures("logs"))

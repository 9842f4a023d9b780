from pathlib import Path

from snakemake.utils import min_version

from spotatlas.runtime.declarations import refuse_own_outputs
from spotatlas.runtime.previous import has_earlier_model, keep_as_previous
from spotatlas.runtime.requests import adds_to_sbatch

min_version("9.27")


if Path("config/config.yaml").exists():

    configfile: "config/config.yaml"


include: "rules/common.smk"
include: "rules/resources.smk"
include: "rules/inputs.smk"
include: "rules/nuclei.smk"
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
        ["results/tables/nuclei.csv"] if settings.nuclei.from_image else [],


rule atlas:
    input:
        "results/atlas.h5ad",


with without_traceback():
    refuse_own_outputs(settings, [path for each in workflow.rules for path in each.output])


onstart:
    requests.check_routes(may_be_refused=adds_to_sbatch(workflow))
    if has_earlier_model(Path("results/atlas.h5ad"), settings.mapping.extend):
        keep_as_previous(Path("results"))


onsuccess:
    reruns.record_kept_jobs()

from pathlib import Path

from spotatlas.fitting.upgrade import keep_first_release_fits
from spotatlas.plan.build import plan_chunks
from spotatlas.runtime.jobs import job
from spotatlas.runtime.memory import find_budget

params, output, resources = snakemake.params, snakemake.output, snakemake.resources
with job(snakemake.log[0]):
    stated = params.settings["chunking"]["memory_gb"]
    budget = find_budget(stated, asked=resources.device, on_cluster=resources.on_cluster, kept=Path(params.memory))
    plan_chunks(**snakemake.input, **output, **params.settings, budget=budget)
    keep_first_release_fits(
        **snakemake.input, plan=output.plan, selection=output.selection, results=params.first_release
    )

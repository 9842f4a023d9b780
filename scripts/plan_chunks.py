from pathlib import Path

from spotatlas.fitting.upgrade import keep_first_release_fits
from spotatlas.plan.budget import Budget
from spotatlas.plan.build import plan_chunks
from spotatlas.runtime.jobs import job
from spotatlas.runtime.memory import find_budget
from spotatlas.runtime.replanning import plan_around_fits

params, output, resources = snakemake.params, snakemake.output, snakemake.resources


def make(budget: Budget, respells_genes: bool) -> None:
    plan_chunks(**snakemake.input, **output, **params.settings, budget=budget, respells_genes=respells_genes)
    keep_first_release_fits(
        **snakemake.input, plan=output.plan, selection=output.selection, results=params.first_release
    )


with job(snakemake.log[0]):
    stated = params.settings["chunking"]["memory_gb"]
    budget = find_budget(stated, asked=resources.device, on_cluster=resources.on_cluster, kept=Path(params.memory))
    plan_around_fits(make, budget, plan=Path(output.plan), work=params.work, note=Path(params.fitted_plan))

from pathlib import Path

from spotatlas.plan.budget import Budget
from spotatlas.plan.build import plan_chunks
from spotatlas.runtime.jobs import job
from spotatlas.runtime.memory import find_budget
from spotatlas.runtime.previous import has_earlier_model
from spotatlas.runtime.replanning import plan_around_fits

params, output, resources = snakemake.params, snakemake.output, snakemake.resources


def make(budget: Budget) -> None:
    is_earlier = has_earlier_model(Path(params.last_atlas), params.settings["mapping"]["extend"])
    plan_chunks(**snakemake.input, **output, **params.settings, budget=budget, replaces_earlier_model=is_earlier)


with job(snakemake.log[0]):
    budget = find_budget(
        params.settings["chunking"]["memory_gb"],
        asked="cuda" if resources.device == "auto" and resources.get("own_gpu") else resources.device,
        on_cluster=resources.on_cluster,
        kept=Path(params.memory),
        n_gpus=params.settings["mapping"]["gpus"],
    )
    plan_around_fits(make, budget, plan=Path(output.plan), work=params.work, note=Path(params.fitted_plan))

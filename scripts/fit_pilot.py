from spotatlas.fitting.pilot.pilot_page import fit_pilot
from spotatlas.runtime.allocation import allocation
from spotatlas.runtime.jobs import job

with job(snakemake.log[0]), allocation(snakemake.threads, snakemake.resources, snakemake.params.locks) as hardware:
    fit_pilot(
        **snakemake.input,
        **snakemake.output,
        **snakemake.params.settings,
        checkpoints=snakemake.params.checkpoints,
        hardware=hardware,
    )

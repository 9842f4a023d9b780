from spotatlas.fitting.signatures import fit_reference
from spotatlas.runtime.allocation import allocation
from spotatlas.runtime.jobs import job

with job(snakemake.log[0]), allocation(snakemake.threads, snakemake.resources, snakemake.params.locks) as hardware:
    fit_reference(
        **snakemake.input,
        **snakemake.output,
        **snakemake.params.settings,
        checkpoints=snakemake.params.checkpoints,
        hardware=hardware,
    )

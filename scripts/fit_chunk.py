from spotatlas.fitting.train import fit_chunk
from spotatlas.runtime.allocation import allocation
from spotatlas.runtime.jobs import job

with job(snakemake.log[0]), allocation(snakemake.threads, snakemake.resources, snakemake.params.locks) as hardware:
    fit_chunk(
        **snakemake.input,
        **snakemake.output,
        **snakemake.wildcards,
        checkpoints=snakemake.params.checkpoints,
        hardware=hardware,
    )

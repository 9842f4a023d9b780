from spotatlas.fitting.signatures import take_signatures
from spotatlas.runtime.jobs import job

with job(snakemake.log[0]):
    take_signatures(**snakemake.input, **snakemake.output)

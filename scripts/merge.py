from spotatlas.merge.assemble import merge
from spotatlas.runtime.jobs import job

with job(snakemake.log[0]):
    merge(**snakemake.input, **snakemake.output, **snakemake.params.settings, **snakemake.params.record)

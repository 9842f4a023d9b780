from spotatlas.analysis.exports import analyse
from spotatlas.runtime.jobs import job

with job(snakemake.log[0]):
    analyse(**snakemake.input, **snakemake.output, **snakemake.params.settings)

from spotatlas.qc.examine import examine
from spotatlas.runtime.jobs import job

with job(snakemake.log[0]):
    examine(**snakemake.input, **snakemake.output)

from spotatlas.nuclei.counting import count_nuclei
from spotatlas.runtime.jobs import job

with job(snakemake.log[0]):
    count_nuclei(**snakemake.input, **snakemake.output, **snakemake.params.settings)

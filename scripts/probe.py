from spotatlas.engine.probe import probe
from spotatlas.runtime.allocation import allocation
from spotatlas.runtime.jobs import job

with job(snakemake.log[0]), allocation(snakemake.threads, snakemake.resources, snakemake.params.locks) as hardware:
    probe(**snakemake.output, hardware=hardware)

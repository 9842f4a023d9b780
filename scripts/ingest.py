from spotatlas.inputs.sections.ingest import ingest
from spotatlas.runtime.jobs import job

with job(snakemake.log[0]):
    ingest(**snakemake.input, **snakemake.output, **snakemake.params.settings)

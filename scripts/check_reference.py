from spotatlas.inputs.reference.summary import check_reference
from spotatlas.runtime.jobs import job

with job(snakemake.log[0]):
    check_reference(**snakemake.input, **snakemake.output, **snakemake.params.settings)

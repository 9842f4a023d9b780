from spotatlas.exports.plain_tables import export_tables
from spotatlas.runtime.jobs import job

with job(snakemake.log[0]):
    export_tables(**snakemake.input, **snakemake.output)

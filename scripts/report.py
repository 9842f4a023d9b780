from spotatlas.report.page import report
from spotatlas.runtime.jobs import job

with job(snakemake.log[0]):
    report(**snakemake.input, **snakemake.output, **snakemake.params.settings)

from spotatlas.analysis.plan_text import describe_plan
from spotatlas.runtime.jobs import job

with job(snakemake.log[0]):
    describe_plan(**snakemake.input, **snakemake.output, **snakemake.params.settings)

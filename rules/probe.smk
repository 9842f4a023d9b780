rule probe:
    """The short job that `spotatlas doctor --gpu` sends: would a fit work where the chunks will go?"""
    output:
        findings="results/work/probe.json",
    log:
        "logs/probe.log",
    conda:
        "../envs/spotatlas.yaml"
    threads: threads_beside(settings.requested_gpus)
    resources:
        **probe_job(),
    params:
        locks=GPU_LOCKS,
    script:
        "../scripts/probe.py"

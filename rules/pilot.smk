rule fit_pilot:
    """Fit a small sample in several ways, to show which choices matter."""
    input:
        CHECKED,
        **PLANNED,
        held_out=HELD_OUT,
    output:
        page="results/pilot/pilot.html",
        figures="results/pilot/pilot.json",
    log:
        "logs/fit_pilot.log",
    benchmark:
        "logs/fit_pilot.tsv"
    conda:
        "../envs/spotatlas.yaml"
    threads: threads_beside(ONE_GPU)
    resources:
        **pilot_job(),
    params:
        checkpoints="results/pilot/checkpoints",
        locks=GPU_LOCKS,
        settings=declare(pilot=settings.mapping.pilot),
    script:
        "../scripts/fit_pilot.py"


rule pilot:
    input:
        "results/pilot/pilot.html",

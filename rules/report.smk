rule report:
    """Put the verdicts, the maps and the answers into one page."""
    input:
        INSTALLATION,
        CHECKED,
        list(rules.analyse.output),
        atlas="results/atlas.h5ad",
        **PLANNED,
        nuclei=COUNTED,
        qc="results/qc.json",
        answers="results/work/answers.json",
        spot_answers="results/work/spot_answers.npz",
    output:
        page=report("results/report.html", category="Atlas"),
        methods="results/methods.txt",
    log:
        "logs/report.log",
    benchmark:
        "logs/report.tsv"
    conda:
        "../envs/spotatlas.yaml"
    threads: cpu_threads
    resources:
        **cpu_job(atlas_gib, minutes=30),
    params:
        settings=declare(
            analysis=settings.analysis,
            shown=settings.report,
            pitch_um=settings.spots.pitch_um,
            sheet=given.sheet,
            files=settings.files,
        ),
    script:
        "../scripts/report.py"

from spotatlas.runtime.declarations import reading_gib


rule ingest:
    """Check and store every section. One job reads them all, so a cluster's queue is waited in once."""
    input:
        INSTALLATION,
        as_inputs(given.sections),
        again_if(store_is_damaged, "results/work/sections/index.json"),
    output:
        index="results/work/sections/index.json",
    log:
        "logs/ingest.log",
    benchmark:
        "logs/ingest.tsv"
    conda:
        "../envs/spotatlas.yaml"
    threads: cpu_threads
    resources:
        **cpu_job(lambda: reading_gib(given.sections), minutes=120),
    params:
        files=stamp(given.sections),
        settings=declare(
            samples=given.samples,
            section_key=settings.section_key,
            spots=settings.spots.only(SpotFiles),
            described=given.described,
            scales=given.scales,
        ),
    script:
        "../scripts/ingest.py"


rule check_reference:
    """Check the single-cell reference, and choose its genes."""
    input:
        INSTALLATION,
        as_inputs(given.reference),
        again_if(is_damaged, "results/work/reference_summary.npz", "results/work/held_out_cells.npz"),
        sections=["results/work/sections/index.json"] if settings.mapping.priors == "tuned" else [],
    output:
        summary="results/work/reference_summary.npz",
        held_out="results/work/held_out_cells.npz",
    log:
        "logs/check_reference.log",
    benchmark:
        "logs/check_reference.tsv"
    conda:
        "../envs/spotatlas.yaml"
    resources:
        **cpu_job(lambda: reading_gib(given.reference), minutes=120),
    params:
        files=stamp(given.reference),
        settings=declare(reference=settings.reference, genes=settings.genes),
    script:
        "../scripts/check_reference.py"

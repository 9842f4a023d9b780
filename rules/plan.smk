checkpoint plan_chunks:
    """Match genes, drop empty spots, and split each assay into the fewest chunks that fit."""
    input:
        INSTALLATION,
        as_inputs(given.signatures + given.nuclei),
        again_if(is_damaged, "results/plan.json", "results/work/selection.npz"),
        sections="results/work/sections/index.json",
        summary=SUMMARY,
        counted=COUNTED,
    output:
        plan="results/plan.json",
        selection="results/work/selection.npz",
        dropped="results/dropped_spots.csv",
    log:
        "logs/plan_chunks.log",
    benchmark:
        "logs/plan_chunks.tsv"
    conda:
        "../envs/spotatlas.yaml"
    threads: cpu_threads
    resources:
        **plan_job(),
    params:
        files=stamp(given.signatures + given.nuclei),
        memory="results/work/memory.json",
        fitted_plan=FITTED_PLAN,
        work=lambda wildcards, output: Path(output.selection).parent,
        last_atlas="results/atlas.h5ad",
        settings=declare(
            sheet=given.sheet,
            section_key=settings.section_key,
            reference=settings.reference,
            genes=settings.genes,
            min_counts=settings.spots.min_counts,
            mapping=settings.mapping.only(MappingModel),
            nuclei=settings.nuclei,
            chunking=settings.chunking,
            seed=settings.seed,
        ),
    script:
        "../scripts/plan_chunks.py"


# Snakemake overlooks all that lies beyond an `ancient` input whose job is due, and looks again only after a checkpoint.
checkpoint describe_plan:
    """Check that the analysis can be done, and put the plan in words."""
    input:
        INSTALLATION,
        plan="results/plan.json",
        sections="results/work/sections/index.json",
    output:
        text="results/plan.txt",
    log:
        "logs/describe_plan.log",
    benchmark:
        "logs/describe_plan.tsv"
    conda:
        "../envs/spotatlas.yaml"
    resources:
        **cpu_job(2, minutes=30),
    params:
        settings=declare(
            samples=settings.samples,
            sheet=given.sheet,
            analysis=settings.analysis,
            shown=settings.report,
            pitch_um=settings.spots.pitch_um,
        ),
    script:
        "../scripts/describe_plan.py"


rule plan:
    """Check all inputs and print the plan. Nothing trains."""
    localrule: True
    input:
        "results/plan.txt",
    log:
        "logs/plan.log",
    conda:
        "../envs/spotatlas.yaml"
    shell:
        "tee {log} < {input}"

rule analyse:
    """Find regions and co-located types, compare conditions, and write the tables."""
    input:
        INSTALLATION,
        "results/plan.txt",
        atlas="results/atlas.h5ad",
    output:
        proportions="results/tables/proportions.csv",
        cells="results/tables/cells.csv",
        regions="results/tables/regions.csv",
        region_composition="results/tables/region_composition.csv",
        colocation="results/tables/colocation.csv",
        colocation_cells="results/tables/colocation_cells.csv",
        section_summary="results/tables/section_summary.csv",
        comparisons="results/tables/comparisons.csv",
        loupe=directory("results/tables/loupe"),
        answers="results/work/answers.json",
    log:
        "logs/analyse.log",
    benchmark:
        "logs/analyse.tsv"
    conda:
        "../envs/spotatlas.yaml"
    resources:
        **cpu_job(atlas_gib, minutes=60),
    params:
        settings=declare(analysis=settings.analysis, seed=settings.seed),
    script:
        "../scripts/analyse.py"

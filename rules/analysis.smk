rule analyse:
    """Compare conditions, find neighbours, niches and regions, and write the tables."""
    input:
        INSTALLATION,
        "results/plan.txt",
        atlas="results/atlas.h5ad",
        sections="results/work/sections/index.json",
        selection="results/work/selection.npz",
    output:
        proportions="results/tables/proportions.csv",
        cells="results/tables/cells.csv",
        group_proportions="results/tables/group_proportions.csv",
        regions="results/tables/regions.csv",
        region_composition="results/tables/region_composition.csv",
        colocation="results/tables/colocation.csv",
        colocation_cells="results/tables/colocation_cells.csv",
        section_summary="results/tables/section_summary.csv",
        comparisons="results/tables/comparisons.csv",
        comparisons_within="results/tables/comparisons_within.csv",
        by_annotation="results/tables/by_annotation.csv",
        label_comparisons="results/tables/label_comparisons.csv",
        by_distance="results/tables/by_distance.csv",
        distance_trends="results/tables/distance_trends.csv",
        differential_expression="results/tables/differential_expression.csv",
        genes_not_tested="results/tables/genes_not_tested.csv",
        neighbours="results/tables/neighbours.csv",
        neighbour_summary="results/tables/neighbour_summary.csv",
        neighbour_comparisons="results/tables/neighbour_comparisons.csv",
        niches="results/tables/niches.csv",
        niche_composition="results/tables/niche_composition.csv",
        loupe=directory("results/tables/loupe"),
        answers="results/work/answers.json",
        spot_answers="results/work/spot_answers.npz",
    log:
        "logs/analyse.log",
    benchmark:
        "logs/analyse.tsv"
    conda:
        "../envs/spotatlas.yaml"
    threads: cpu_threads
    resources:
        **cpu_job(atlas_gib, minutes=120),
    params:
        settings=declare(analysis=settings.analysis, seed=settings.seed, pitch_um=settings.spots.pitch_um),
    script:
        "../scripts/analyse.py"

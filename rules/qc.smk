rule examine:
    """Judge the fit against the counts, and share the counts out among the cell types."""
    input:
        INSTALLATION,
        CHECKED,
        **PLANNED,
        fits=all_fits,
        shared=all_globals,
        held_out=HELD_OUT,
        atlas="results/atlas.h5ad",
    output:
        qc="results/qc.json",
        self_test="results/tables/self_test.csv",
        pseudobulk="results/pseudobulk.h5ad",
        unknown_types="results/tables/unknown_types.csv",
    log:
        "logs/examine.log",
    benchmark:
        "logs/examine.tsv"
    conda:
        "../envs/spotatlas.yaml"
    threads: cpu_threads
    resources:
        **cpu_job(atlas_gib, minutes=120),
    script:
        "../scripts/examine.py"

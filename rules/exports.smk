rule export_tables:
    """Write the spots, the intervals and each section's QC as CSV files."""
    input:
        INSTALLATION,
        CHECKED,
        atlas="results/atlas.h5ad",
        qc="results/qc.json",
    output:
        spots="results/tables/spots.csv",
        intervals=directory("results/tables/intervals"),
        section_qc="results/tables/section_qc.csv",
    log:
        "logs/export_tables.log",
    benchmark:
        "logs/export_tables.tsv"
    conda:
        "../envs/spotatlas.yaml"
    threads: cpu_threads
    resources:
        **cpu_job(atlas_gib, minutes=60),
    script:
        "../scripts/export_tables.py"

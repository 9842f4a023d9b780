if settings.nuclei.from_image:

    rule count_nuclei:
        """Count each spot's nuclei in its section's H&E image."""
        input:
            INSTALLATION,
            as_inputs(given.image_files),
            again_if(is_damaged, "results/work/nuclei.json"),
            sections="results/work/sections/index.json",
        output:
            table="results/tables/nuclei.csv",
            found="results/work/nuclei.json",
        log:
            "logs/count_nuclei.log",
        benchmark:
            "logs/count_nuclei.tsv"
        conda:
            "../envs/spotatlas.yaml"
        threads: cpu_threads
        resources:
            **cpu_job(4, minutes=30 + 5 * len(given.images)),
        params:
            files=stamp(given.image_files),
            settings=declare(images=given.images, stated=given.stated, pitch_um=settings.spots.pitch_um),
        script:
            "../scripts/count_nuclei.py"

# The atlas records the config that it was merged under. A change to these does not merge it again.
LEAVES_THE_ATLAS_ALONE = {"cluster": True, "analysis": True, "report": True, "mapping": {"device", "pilot"}}


rule merge:
    """Join the chunks and the sample sheet into the atlas."""
    input:
        INSTALLATION,
        CHECKED,
        as_inputs(given.extended),
        **PLANNED,
        fits=all_fits,
        shared=all_globals,
        held_out=HELD_OUT,
    output:
        atlas="results/atlas.h5ad",
    log:
        "logs/merge.log",
    benchmark:
        "logs/merge.tsv"
    conda:
        "../envs/spotatlas.yaml"
    threads: cpu_threads
    resources:
        **cpu_job(atlas_gib, minutes=60),
    params:
        files=stamp(given.extended),
        settings=declare(sheet=given.sheet, output=settings.output, presence_share=settings.analysis.presence_share),
        record=declare_untracked(config=settings),
        recorded=declare(config=settings.model_dump(exclude=LEAVES_THE_ATLAS_ALONE)),
    script:
        "../scripts/merge.py"

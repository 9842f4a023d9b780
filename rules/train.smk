# These rules wait for the plan, but a new plan alone does not run them again: `again_unless_current` decides that.
# Every later rule needs plan.txt too, or a missing output would be made from the old fits while plan.txt is due.
CHECKED = ancient("results/plan.txt")
FOR_TRAINING = {name: path if name == "signatures" else ancient(path) for name, path in PLANNED.items()}
CURRENT_SIGNATURES = again_unless_current(
    "results/signatures.csv", "results/work/signatures.json", lambda plan, wildcards: plan.signatures_fingerprint
)


if settings.uses_cells and settings.reference.method != "means":

    rule fit_reference:
        """Estimate each type's expression."""
        input:
            CHECKED,
            CURRENT_SIGNATURES,
            plan=ancient("results/plan.json"),
            summary=ancient(summary_once_planned),
        output:
            signatures="results/signatures.csv",
            receipt="results/work/signatures.json",
        log:
            "logs/fit_reference.log",
        benchmark:
            "logs/fit_reference.tsv"
        conda:
            "../envs/spotatlas.yaml"
        threads: threads_beside(REGRESSION_GPUS)
        resources:
            **regression_job(),
        params:
            checkpoints="results/work/checkpoints",
            locks=GPU_LOCKS,
            settings=declare_untracked(reference=settings.reference, genes=settings.genes),
        script:
            "../scripts/fit_reference.py"

else:

    rule take_signatures:
        """Use the given signatures, or the cluster means."""
        input:
            CHECKED,
            CURRENT_SIGNATURES,
            plan=ancient("results/plan.json"),
            summary=ancient(summary_once_planned),
        output:
            signatures="results/signatures.csv",
            receipt="results/work/signatures.json",
        log:
            "logs/take_signatures.log",
        benchmark:
            "logs/take_signatures.tsv"
        conda:
            "../envs/spotatlas.yaml"
        resources:
            **cpu_job(2, minutes=30),
        script:
            "../scripts/take_signatures.py"


rule fit_globals:
    """Estimate the parameters that all the chunks of an assay share."""
    input:
        CHECKED,
        again_unless_current(
            "results/work/globals/{chunk}.npz",
            "results/work/globals/{chunk}.json",
            globals_fingerprint,
            benchmark="logs/fit_globals/{chunk}.tsv",
        ),
        **FOR_TRAINING,
        held_out=ancient(HELD_OUT),
    output:
        fit="results/work/globals/{chunk}.npz",
        receipt="results/work/globals/{chunk}.json",
    log:
        "logs/fit_globals/{chunk}.log",
    benchmark:
        "logs/fit_globals/{chunk}.tsv"
    conda:
        "../envs/spotatlas.yaml"
    threads: threads_beside(settings.requested_gpus)
    resources:
        **chunk_job(),
    params:
        checkpoints="results/work/checkpoints",
        locks=GPU_LOCKS,
    script:
        "../scripts/fit_globals.py"


rule fit_chunk:
    """Estimate cell abundance in one chunk of spots."""
    input:
        CHECKED,
        again_unless_current(
            "results/work/fits/{chunk}.npz",
            "results/work/fits/{chunk}.json",
            chunk_fingerprint,
            benchmark="logs/fit_chunk/{chunk}.tsv",
        ),
        **FOR_TRAINING,
        held_out=ancient(HELD_OUT),
        shared=shared_globals,
    output:
        fit="results/work/fits/{chunk}.npz",
        receipt="results/work/fits/{chunk}.json",
    log:
        "logs/fit_chunk/{chunk}.log",
    benchmark:
        "logs/fit_chunk/{chunk}.tsv"
    conda:
        "../envs/spotatlas.yaml"
    threads: threads_beside(settings.requested_gpus)
    resources:
        **chunk_job(),
    params:
        checkpoints="results/work/checkpoints",
        locks=GPU_LOCKS,
    script:
        "../scripts/fit_chunk.py"

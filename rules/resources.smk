from snakemake.exceptions import IncompleteCheckpointException

from spotatlas.core.threads import MOST_THREADS
from spotatlas.core.units import GIB
from spotatlas.runtime.gpus import visible_gpus
from spotatlas.runtime.requests import job_title

# Locally, as many training jobs run at once as there are GPUs for them.
LOCAL_GPUS = len(visible_gpus())
if LOCAL_GPUS and workflow.is_main_process and not workflow.resource_settings.nodes:
    workflow.register_resource("gpu", max(LOCAL_GPUS, settings.mapping.gpus))

ONE_GPU = min(1, settings.requested_gpus)
REGRESSION_GPUS = ONE_GPU if settings.reference.method == "cell2location" else 0
GPU_LOCKS = "results/work/gpus"


def from_plan(size, *, until_then):
    """A dry run asks for a job's resources while the plan is still due."""
    try:
        return size(current_plan())
    except IncompleteCheckpointException:
        return until_then


def sized_job(needed_bytes, minutes, gpus):
    """The first two are functions of the wildcards."""

    def sized(request, need):
        return lambda wildcards, attempt, rulename: request(
            need(wildcards), gpus=gpus, job=job_title(rulename, wildcards), attempt=attempt
        )

    @without_traceback()
    def placement():
        return requests.resources(gpus)

    def placed(name):
        return lambda wildcards: placement().get(name)

    mem_mb = sized(requests.megabytes, needed_bytes)
    return {name: placed(name) for name in sorted(requests.resource_names(gpus))} | dict(
        mem_mb=mem_mb,
        runtime=sized(requests.minutes, minutes),
        # These two executors do not read Snakemake's own names for memory and threads.
        htcondor_request_mem_mb=lambda wildcards, attempt, rulename: (
            mem_mb(wildcards, attempt, rulename) if requests.executor == "htcondor" else None
        ),
        threads=lambda wildcards, threads: threads if requests.executor == "sge" else None,
    )


def cpu_job(gib, minutes):
    """Resources of a job without a GPU. `gib` is a number, or a function that gives one."""
    return fixed_job(gib, minutes, gpus=0)


def fixed_job(gib, minutes, gpus):
    return sized_job(lambda wildcards: GIB * (gib() if callable(gib) else gib), lambda wildcards: minutes, gpus)


# What the script of a job that trains needs to know.
TRAINING = dict(on_cluster=lambda wildcards: int(requests.on_cluster), device=settings.mapping.device)


def plan_job():
    """The plan is sized to the device that will train."""
    device = lambda wildcards: settings.device_on_cluster if requests.on_cluster else settings.mapping.device
    return cpu_job(3, minutes=120) | TRAINING | dict(device=device)


def chunk_job():
    def needed_bytes(wildcards):
        with without_traceback():
            return from_plan(lambda plan: requests.chunk_bytes(plan, plan.chunk(wildcards.chunk)), until_then=0)

    def minutes(wildcards):
        return from_plan(lambda plan: requests.chunk_minutes(plan.chunk(wildcards.chunk)), until_then=0)

    return sized_job(needed_bytes, minutes, settings.requested_gpus) | TRAINING | dict(ranks=settings.mapping.gpus)


def regression_job():
    if settings.reference.method == "cell2location":
        return fixed_job(lambda: 4 + 6 * given.reference_gib(), 480, REGRESSION_GPUS) | TRAINING
    return cpu_job(4, minutes=120) | dict(device="cpu")


def pilot_job():
    gib, minutes = (8, 720) if settings.mapping.pilot.stock else (4, 120)
    return fixed_job(gib, minutes, ONE_GPU) | TRAINING


def probe_job():
    """Placed as a chunk's is."""
    ranks = settings.mapping.gpus
    return fixed_job(2 + 2 * ranks, 10, settings.requested_gpus) | TRAINING | dict(ranks=ranks)


def threads_beside(gpus):
    def threads(wildcards):
        with without_traceback():
            return requests.threads(gpus, local_gpus=LOCAL_GPUS, local_cores=lambda: workflow.cores)

    return threads


def cpu_threads(wildcards):
    """For a job that works on several sections at once. On a cluster, one core waits least in the queue."""
    return 1 if requests.on_cluster else min(workflow.cores, MOST_THREADS)


def atlas_gib():
    return 2 + from_plan(lambda plan: plan.n_spots * (1000 + 100 * len(plan.cell_types)) / GIB, until_then=0)

from snakemake.exceptions import IncompleteCheckpointException

from spotatlas.core.units import GIB
from spotatlas.runtime.gpus import visible_gpus
from spotatlas.runtime.resources import Requests, megabytes

requests = Requests(
    settings,
    under_slurm=lambda: workflow.remote_exec or workflow.non_local_exec,
    submitting=lambda: workflow.non_local_exec and not workflow.remote_exec,
)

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


def cpu_job(gib, minutes):
    """Resources of a job without a GPU. `gib` is a number, or a function that gives one."""
    return dict(
        mem_mb=lambda wildcards, attempt: megabytes(GIB * (gib() if callable(gib) else gib), attempt),
        runtime=lambda wildcards, attempt: requests.minutes(minutes, attempt),
        slurm_account=lambda wildcards: settings.cluster.account,
        slurm_partition=lambda wildcards: settings.cluster.partition,
    )


def gpu_job(gpus):
    """What a training job adds to them."""
    return dict(
        gpu=lambda wildcards: gpus or None,
        gpu_model=lambda wildcards: settings.cluster.gpu_model if gpus else None,
        constraint=lambda wildcards: settings.cluster.constraint if gpus else None,
        slurm_partition=lambda wildcards: without_traceback(requests.training_partition),
        nodes=1,
        under_slurm=lambda wildcards: int(requests.under_slurm()),
        device=settings.mapping.device,
    )


def plan_job():
    """The plan is sized to the device that will train."""
    return cpu_job(3, minutes=120) | dict(
        under_slurm=lambda wildcards: int(requests.under_slurm()),
        device=lambda wildcards: settings.device_under_slurm if requests.under_slurm() else settings.mapping.device,
    )


def chunk_job():
    def mem_mb(wildcards, attempt):
        def size(plan):
            return without_traceback(requests.chunk_megabytes, plan, plan.chunk(wildcards.chunk), attempt)

        return from_plan(size, until_then=0)

    def runtime(wildcards, attempt):
        return from_plan(lambda plan: requests.chunk_minutes(plan.chunk(wildcards.chunk), attempt), until_then=0)

    return cpu_job(0, 0) | gpu_job(settings.requested_gpus) | dict(mem_mb=mem_mb, runtime=runtime, ranks=settings.mapping.gpus)


def regression_job():
    if settings.reference.method == "cell2location":
        return cpu_job(lambda: 4 + 6 * given.reference_gib(), minutes=480) | gpu_job(REGRESSION_GPUS)
    return cpu_job(4, minutes=120) | dict(device="cpu")


def pilot_job():
    gib, minutes = (8, 720) if settings.mapping.pilot.stock else (4, 120)
    return cpu_job(gib, minutes) | gpu_job(ONE_GPU)


def threads_beside(gpus):
    return lambda wildcards: requests.threads(gpus, local_gpus=LOCAL_GPUS, local_cores=lambda: workflow.cores)


def atlas_gib():
    return 2 + from_plan(lambda plan: plan.n_spots * (1000 + 100 * len(plan.cell_types)) / GIB, until_then=0)

"""What each job asks of the scheduler. None of it changes an answer, so none of it is a rule's parameter."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from spotatlas.config import Settings
from spotatlas.core.errors import UserError
from spotatlas.core.units import GIB, MIB
from spotatlas.plan.schema import ASSUMED_GIB, Chunk, Plan
from spotatlas.runtime.slurm import choose_gpu_partition, partitions

_THREADS_PER_GPU, _THREADS_WITHOUT_GPU = 2, 8  # under Slurm


@dataclass(frozen=True)
class Requests:
    settings: Settings
    under_slurm: Callable[[], bool]  # known only once the workflow runs
    submitting: Callable[[], bool]  # false inside a job, which parses the workflow again

    def threads(self, gpus: int, *, local_gpus: int, local_cores: Callable[[], int]) -> int:
        """Locally, a job with GPUs takes their share of the cores, and one without takes them all."""
        if self.under_slurm():
            return gpus * _THREADS_PER_GPU or _THREADS_WITHOUT_GPU
        return max(1, local_cores() * gpus // local_gpus) if gpus and local_gpus else local_cores()

    def training_partition(self) -> str | None:
        if not self.settings.requested_gpus:
            return self.settings.cluster.partition
        if self.settings.cluster.gpu_partition or not self.submitting():
            return self.settings.cluster.gpu_partition
        return choose_gpu_partition(partitions())

    def minutes(self, first_attempt: float, attempt: int) -> int:
        return min(math.ceil(first_attempt * 2 ** (attempt - 1)), self.settings.cluster.max_minutes or 2**31)

    def chunk_minutes(self, chunk: Chunk, attempt: int) -> int:
        return self.minutes(15 + 3 * chunk.minutes[self.settings.device_under_slurm], attempt)

    def chunk_megabytes(self, plan: Plan, chunk: Chunk, attempt: int) -> int:
        device = self.settings.device_under_slurm
        needed_gib = chunk.device_bytes[device] / GIB / (self.settings.requested_gpus if device == "cuda" else 1)
        if self.submitting() and plan.memory_source == "detected" and needed_gib > ASSUMED_GIB:
            raise UserError(
                "results/plan.json was sized to the memory of the machine that made it, not of the cluster's nodes. "
                "Set chunking.memory_gb in config/config.yaml to the GiB that one training job can have."
            )
        return megabytes(chunk.host_bytes[device], attempt)


def megabytes(needed_bytes: float, attempt: int) -> int:
    """Each attempt doubles it. The allowance is for the Snakemake processes that share the job."""
    return math.ceil((1.1 * needed_bytes / MIB + 500) * 2 ** (attempt - 1))

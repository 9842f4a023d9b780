"""What each job asks of the scheduler. None of it changes an answer, so none of it is a rule's parameter."""

import math
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from spotatlas.config import Settings
from spotatlas.core.errors import UserError
from spotatlas.core.files import read_json, write_json
from spotatlas.core.units import GIB, MIB
from spotatlas.plan.schema import ASSUMED_GIB, Chunk, Plan
from spotatlas.runtime.executors import NAMED_EXECUTORS, Resources, executor_resources
from spotatlas.runtime.slurm.ceilings import UNCOUNTED_MEGABYTES
from spotatlas.runtime.slurm.queue import Ending
from spotatlas.runtime.slurm.site import SBATCH_OPTIONS, Route

_THREADS_PER_GPU, _THREADS_WITHOUT_GPU = 2, 8  # on a cluster
_FOR_SBATCH = {
    *SBATCH_OPTIONS,
    *("slurm_partition", "slurm_extra", "gpu", "gpu_model", "cluster", "clusters", "slurm_cluster"),
}


def job_title(rule: str, wildcards: Iterable[str]) -> str:
    return " ".join([rule, *wildcards])


def adds_to_sbatch(workflow: Any) -> bool:
    """Whether a profile or the command line does. Our trial jobs lack that, so then their refusal proves nothing."""
    given = workflow.resource_settings
    stated = [given.default_resources or {}, *given.overwrite_resources.values()]
    flags = [getattr(workflow.executor_settings, name, None) for name in ("qos", "reservation", "partition_config")]
    return any(flags) or any(_FOR_SBATCH.intersection(resources) for resources in stated)


class Shortages:
    """How often each job has run out of memory or time since it last finished. The next run goes on from there."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._endings: dict[str, list[str]] = read_json(file) if file.exists() else {}

    def count(self, job: str, shortage: Ending) -> int:
        return self._endings.get(job, []).count(shortage.name)

    def note(self, job: str, ending: Ending) -> None:
        if ending in (Ending.OUT_OF_MEMORY, Ending.TIMEOUT):
            self._endings.setdefault(job, []).append(ending.name)
        elif ending != Ending.COMPLETED or not self._endings.pop(job, None):
            return
        write_json(self._file, self._endings)


class Requests:
    """The rules are read before the executor is known, so it is set later."""

    def __init__(self, settings: Settings, *, executor: str = "local", in_job: bool = False) -> None:
        self.settings, self.executor, self.in_job = settings, executor, in_job
        self._routes: dict[int, Route] = {}
        self._shortages: Shortages | None = None

    @property
    def on_cluster(self) -> bool:
        return self.in_job or self.executor != "local"

    def consult_slurm(self, shortages: Shortages) -> None:
        """For the process that submits. Neither a dry run nor a job needs Slurm's commands."""
        gpus = self.settings.requested_gpus
        self._routes = {count: Route(self.settings.cluster, count) for count in (0, min(1, gpus), gpus)}
        self._shortages = shortages

    def check_routes(self, *, may_be_refused: bool) -> None:
        """Fail now, and not after the inputs have been read."""
        for route in (self._routes[gpus] for gpus in (0, self.settings.requested_gpus) if self._routes):
            _ = route.partition if may_be_refused else route.placement()

    def resource_names(self, gpus: int) -> set[str]:
        """Those that `resources` can have under any executor."""
        names = {
            name for each in (*NAMED_EXECUTORS, "") for name in executor_resources(each, self.settings.cluster, gpus)
        }
        return names | ({"slurm_partition"} if gpus else set())

    def resources(self, gpus: int) -> Resources:
        partition = self._routes[gpus].partition if self._routes else None
        chosen: Resources = {"slurm_partition": partition} if partition else {}
        return executor_resources(self.executor, self.settings.cluster, gpus) | chosen

    def threads(self, gpus: int, *, local_gpus: int, local_cores: Callable[[], int]) -> int:
        """Locally, a job with GPUs takes their share of the cores, and one without takes them all."""
        if not self.on_cluster:
            return max(1, local_cores() * gpus // local_gpus) if gpus and local_gpus else local_cores()
        wanted = gpus * _THREADS_PER_GPU or _THREADS_WITHOUT_GPU
        granted = os.environ.get("SLURM_CPUS_PER_TASK") if self.in_job else None
        return self._capped("cpus", wanted, gpus, stated=int(granted) if granted else None)

    def minutes(self, first_attempt: float, *, gpus: int, job: str, attempt: int) -> int:
        wanted = first_attempt * self._growth(job, Ending.TIMEOUT, attempt)
        return self._capped("minutes", wanted, gpus, stated=self.settings.cluster.max_minutes)

    def megabytes(self, needed_bytes: float, *, gpus: int, job: str, attempt: int) -> int:
        """The allowance is for the Snakemake processes that share the job."""
        wanted = (1.1 * needed_bytes / MIB + 500) * self._growth(job, Ending.OUT_OF_MEMORY, attempt)
        return self._capped_megabytes(wanted, gpus)

    def chunk_minutes(self, chunk: Chunk) -> float:
        return 15 + 3 * chunk.minutes[self.settings.device_on_cluster]

    def chunk_bytes(self, plan: Plan, chunk: Chunk) -> int:
        """Of the node's memory. A chunk that cannot fit is not sent."""
        device, gpus = self.settings.device_on_cluster, self.settings.requested_gpus
        needed = chunk.host_bytes[device]
        if self.in_job or not self.on_cluster:
            return needed
        device_gib = chunk.device_bytes[device] / GIB / (gpus if device == "cuda" else 1)
        if plan.memory_source == "detected" and device_gib > ASSUMED_GIB:
            raise UserError(
                "results/plan.json was sized to the memory of the machine that made it, not of the cluster's nodes. "
                "Set chunking.memory_gb in config/config.yaml to the GiB that one training job can have."
            )
        most = self._capped_megabytes(needed / MIB, gpus) * MIB
        if UNCOUNTED_MEGABYTES * MIB < most < needed:
            raise UserError(
                f"config/config.yaml: chunk {chunk.name} needs {needed / GIB:.1f} GiB of a node's memory, and its "
                f"partition, QOS or cluster.max_memory_gb allows a job only {most / GIB:.1f}. Lower "
                "chunking.memory_gb, so that the atlas is split further, or choose a partition with larger nodes."
            )
        return needed

    def _growth(self, job: str, shortage: Ending, attempt: int) -> int:
        """Only Slurm is asked why an attempt failed. Elsewhere any failure may have been a shortage."""
        return 2 ** (self._shortages.count(job, shortage) if self._shortages else attempt - 1)

    def _capped_megabytes(self, wanted: float, gpus: int) -> int:
        gib = self.settings.cluster.max_memory_gb
        return self._capped("megabytes", wanted, gpus, stated=int(gib * GIB / MIB) if gib else None)

    def _capped(self, limit: str, wanted: float, gpus: int, *, stated: int | None) -> int:
        asked = math.ceil(min(wanted, stated or math.inf))
        return int(min(asked, self._routes[gpus].most(limit, asked))) if self._routes else asked

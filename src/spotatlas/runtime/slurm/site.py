"""What this cluster does with the project's jobs.

A site's own rules show only when a job is sent. So a trial job is: held, looked at and cancelled. It never runs.
"""

import re
from functools import cache, cached_property

from spotatlas.config.cluster import Cluster
from spotatlas.core.errors import UserError
from spotatlas.core.messages import counted
from spotatlas.runtime.executors import slurm_resources
from spotatlas.runtime.slurm.ceilings import Ceiling, Placement, ceiling, nodes_of, own_job, partitions
from spotatlas.runtime.slurm.client import QUEUE_IS_FULL, SlurmRefusal, ask, rows

SBATCH_OPTIONS = {
    "slurm_account": "account",
    "qos": "qos",
    "constraint": "constraint",
    "gres": "gres",
    "nodes": "nodes",
}
_SMALL = Ceiling(megabytes=500, minutes=10)


class Route:
    """The way of the jobs that ask for this many GPUs."""

    def __init__(self, cluster: Cluster, gpus: int) -> None:
        self._cluster, self._gpus, self._own = cluster, gpus, own_job()
        self._try = cache(self._send_trial)

    @cached_property
    def partition(self) -> str | None:
        """The one to name. None leaves it to Slurm."""
        if not self._gpus:
            return self._cluster.partition
        if self._cluster.gpu_partition or self._is_taken_by(None):
            return self._cluster.gpu_partition
        with_gpus = {name: fields for name, fields in partitions().items() if nodes_of(name, gpus=1)}
        if not with_gpus:
            raise UserError(
                "config/config.yaml: Slurm shows no partition with GPUs. Set cluster.gpu_partition, or "
                "mapping.device to cpu."
            )
        usable = [name for name in with_gpus if self._is_taken_by(name)]
        names = usable or list(with_gpus)
        names = [name for name in names if with_gpus[name].get("Hidden") != "YES"] or names
        names = [name for name in names if with_gpus[name].get("Default") == "YES"] or names
        if len(names) > 1:
            refusal = "" if usable else f" Each refuses the job so far: {self._explain(names[0])}"
            raise UserError(
                f"config/config.yaml: several partitions have GPUs ({', '.join(names)}). "
                f"Set cluster.gpu_partition to one of them.{refusal}"
            )
        return names[0]

    def placement(self) -> Placement:
        """Raises if Slurm refuses these jobs."""
        found = self._try(self.partition, _SMALL)
        if isinstance(found, str):
            raise UserError(f"config/config.yaml: {self._explain(self.partition)}")
        return found

    def most(self, limit: str, wanted: float) -> float:
        """The value of one field of the `Ceiling` over a job that wants so much of it."""
        found = self._try(self.partition, _SMALL)
        if isinstance(found, str):  # a profile can supply what the trial lacked
            default = (name for name, fields in partitions().items() if fields.get("Default") == "YES")
            found = Placement(self.partition or next(default, ""))
        most = getattr(self.ceiling(found), limit)
        if wanted > most and not self.partition and limit != "cpus":  # the site may send a larger job elsewhere
            larger = self._try(None, _SMALL._replace(**{limit: wanted}))
            if not isinstance(larger, str):
                return max(most, getattr(self.ceiling(larger), limit))
        return most

    def ceiling(self, placement: Placement) -> Ceiling:
        constraint = self._cluster.constraint if self._gpus else None
        return ceiling(placement, gpus=self._gpus, model=self._cluster.gpu_model, constraint=constraint, own=self._own)

    def _is_taken_by(self, partition: str | None) -> bool:
        return isinstance(self._try(partition, _SMALL), Placement)

    def _options(self, partition: str | None) -> list[str]:
        resources = slurm_resources(self._cluster, self._gpus)
        options = {option: resources.get(name) for name, option in SBATCH_OPTIONS.items()} | {"partition": partition}
        if "gpu" in resources:
            options["gpus"] = ":".join(str(resources[name]) for name in ("gpu_model", "gpu") if name in resources)
        return [f"--{option}={value}" for option, value in options.items() if value] + self._cluster.sbatch_arguments

    def _send_trial(self, partition: str | None, size: Ceiling) -> Placement | str:
        """Where the job went, or why it cannot run."""
        sizes = f"--mem={size.megabytes:.0f}", f"--time={size.minutes:.0f}"
        # Not --test-only, which also refuses while the nodes are down for a day.
        trial = "--hold", "--job-name=spotatlas-trial", "--mail-type=NONE", "--output=/dev/null", "--wrap=true"
        try:
            said = ask("sbatch", "--parsable", *sizes, *self._options(partition), *trial)
        except SlurmRefusal as refusal:
            return re.sub(r"sbatch: (error: )?", "", refusal.words)
        placement = _look_and_cancel(said) or Placement(partition or "")
        # Slurm does not compare a held job with the nodes, and some sites do not show theirs.
        model, names = self._cluster.gpu_model, placement.partition.split(",")
        if not any(nodes_of(name, gpus=self._gpus, model=model) or not nodes_of(name) for name in names):
            return f"No node of {placement.partition} has {counted(self._gpus, f'{model} GPU' if model else 'GPU')}"
        most = self.ceiling(placement)
        if most.gpus < self._gpus:
            beside = " beside those of Snakemake's own job" if "gpu" in self._own.resources else ""
            return f"Its account and QOS allow it {counted(int(most.gpus), 'GPU')}{beside}"
        if min(most.cpus, most.megabytes) < 1:
            return "Snakemake's own job holds all the CPUs or memory that it could be given"
        return placement

    def _explain(self, partition: str | None) -> str:
        words, prefix = str(self._try(partition, _SMALL)), "cluster.gpu_" if self._gpus else "cluster."
        cures = {
            "account": f"Check {prefix}account: `sacctmgr show association user=$USER` lists yours.",
            "qos": f"Check {prefix}qos.",
            "reservation": "Check cluster.reservation: `scontrol show reservation` lists them.",
            "feature": "Check cluster.constraint: `sinfo -o %f` lists the features.",
            "option": "Check cluster.extra.",
            "partition": f"Check {prefix}partition: `sinfo --all` lists them, and null leaves the choice to Slurm.",
            "no node|node configuration": "Check cluster.gpu_partition, cluster.gpu_model and mapping.gpus.",
            "gres|-gpus": "If the site takes only --gres, set cluster.gpu_request to gres.",
            "own job": "Run Snakemake in a smaller job, or on a login node.",
            "allow it": "Check mapping.gpus.",
            QUEUE_IS_FULL: "If you have as many jobs in the queue as you may, try again when some have ended.",
        }
        cure = " ".join(cure for cause, cure in cures.items() if re.search(cause, words, re.IGNORECASE))
        return (
            f"Slurm refuses a job {'with' if self._gpus else 'without'} GPUs, sent as "
            f"`{' '.join(['sbatch', *self._options(partition)])}`. The cause: {words.rstrip('.')}. "
            f"{cure or 'Compare the keys under cluster: with the manual of your site.'}"
        )


def _look_and_cancel(said: str) -> Placement | None:
    ids = re.findall(r"^(?:Submitted batch job )?(\d+)(?:;(\S+))?$", said, re.MULTILINE)
    if not ids:
        return None
    job, cluster = ids[-1]
    where = [f"--clusters={cluster}"] if cluster else []
    try:
        return next((Placement(*row) for row in rows("squeue", f"--jobs={job}", "--format=%P|%a|%q", *where)), None)
    finally:
        ask("scancel", *where, job)

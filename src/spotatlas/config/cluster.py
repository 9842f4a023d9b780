"""Settings for the scheduler. None of them changes an answer."""

import re
import shlex
from typing import Annotated, Literal

from pydantic import Field, field_validator

from spotatlas.config.base import ANY_CASE, Count, Group, Names, Number

# What spotatlas passes to sbatch itself, and the keys that decide it.
_OWN_OPTIONS = {
    ("--account", "-A"): "cluster.account or cluster.gpu_account",
    ("--partition", "-p"): "cluster.partition or cluster.gpu_partition",
    ("--qos", "-q"): "cluster.qos or cluster.gpu_qos",
    ("--constraint", "-C"): "cluster.constraint",
    ("--gres", "--gpus", "-G"): "cluster.gpu_request, cluster.gpu_model and mapping.gpus",
    ("--time", "-t"): "cluster.max_minutes",
    ("--mem", "--mem-per-cpu", "--mem-per-gpu"): "cluster.max_memory_gb",
}
# Snakemake sets these, or could not follow a job that had them.
_BARRED_OPTIONS = (
    *("--job-name", "-J", "--output", "-o", "--error", "-e", "--comment", "--export", "--parsable", "--wrap"),
    *("--chdir", "--workdir", "-D", "--clusters", "-M", "--array", "-a", "--wait", "-W", "--test-only"),
    *("--nodes", "-N", "--ntasks", "-n", "--ntasks-per-gpu", "--cpus-per-task", "-c", "--cpus-per-gpu"),
)


class Cluster(Group):
    account: str | None = None
    """The Slurm account to charge. null: Slurm's default."""
    gpu_account: str | None = None
    """The account for GPU jobs. null: `account`."""
    partition: str | None = None
    """The partition for jobs without a GPU. null: Slurm chooses."""
    gpu_partition: str | None = None
    """The partition for GPU jobs. null: Slurm chooses if it can, or else the only one with GPUs that you may use."""
    qos: str | None = None
    """The Slurm quality of service. null: Slurm's default."""
    gpu_qos: str | None = None
    """The quality of service for GPU jobs. null: `qos`."""
    reservation: str | None = None
    """A Slurm reservation that every job runs in."""
    extra: Names = Field(default=[])
    """Further arguments of sbatch for every job, such as `[--exclude=node7, --mail-type=FAIL]`."""
    gpu_request: Annotated[Literal["gpus", "gres"], ANY_CASE] = "gpus"
    """How sbatch is asked for GPUs: with `--gpus=1`, or with `--gres=gpu:1`, which some sites insist on."""
    gpu_model: str | None = None
    """The kind of GPU or MIG slice to ask for, as `sinfo -o %G` names it."""
    constraint: str | None = None
    """A Slurm feature expression for the GPU jobs."""
    request_gpu: Annotated[Literal["auto"] | bool, ANY_CASE] = "auto"
    """`auto`: training jobs ask for a GPU unless `mapping.device` is `cpu`. true: they ask anyway. false: never."""
    max_minutes: Count | None = Field(default=None, ge=1)
    """No job asks for more time. null: the limit of its partition and QOS."""
    max_memory_gb: Number | None = Field(default=None, ge=1)
    """No job asks for more GiB of a node's memory. null: the largest node of its partition."""

    @property
    def sbatch_arguments(self) -> list[str]:
        reservation = [f"--reservation={self.reservation}"] if self.reservation else []
        return reservation + _words(self.extra)

    @field_validator("gpu_request", mode="before")
    @classmethod
    def _without_dashes(cls, request: object) -> object:
        return request.lstrip("-") if isinstance(request, str) else request

    @field_validator("extra")
    @classmethod
    def _are_further_options(cls, extra: list[str]) -> list[str]:
        words = _words(extra)
        if words and not words[0].startswith("-"):
            raise ValueError(f"'{words[0]}' is not an option of sbatch. Write each as in --exclude=node7.")
        for option in (word.partition("=")[0] if word.startswith("--") else word[:2] for word in words):
            if option in _BARRED_OPTIONS:
                raise ValueError(f"Snakemake cannot run its jobs with your own {option}. Remove it here.")
            for spellings, keys in _OWN_OPTIONS.items():
                if option in spellings:
                    raise ValueError(f"spotatlas sets {option} itself. Remove it here, and use {keys}.")
        return extra

    @field_validator("gpu_model")
    @classmethod
    def _is_accepted_by_snakemake(cls, model: str | None) -> str | None:
        if model and not re.fullmatch(r"[\w.]+", model, re.ASCII):
            raise ValueError(
                f"Snakemake's Slurm plugin refuses '{model}': it takes only letters, digits, '_' and '.'. "
                "Choose the card with cluster.constraint or cluster.gpu_partition instead."
            )
        return model


def _words(arguments: list[str]) -> list[str]:
    """Split as a shell would, so that `--exclude node7` works too."""
    return [word for argument in arguments for word in shlex.split(argument)]

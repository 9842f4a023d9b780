"""Settings for the scheduler. None of them changes an answer."""

import re
from typing import Annotated, Literal

from pydantic import Field, field_validator

from spotatlas.config.base import ANY_CASE, Count, Group


class Cluster(Group):
    account: str | None = None
    """The Slurm account to charge. null: Slurm's default."""
    partition: str | None = None
    """The partition for jobs without a GPU. null: Slurm's default."""
    gpu_partition: str | None = None
    """The partition for GPU jobs. null: the default partition if it has GPUs, else the only one that has."""
    gpu_model: str | None = None
    """The kind of GPU to ask for, as `sinfo -o %G` names it."""
    constraint: str | None = None
    """A Slurm feature expression for the GPU jobs."""
    request_gpu: Annotated[Literal["auto"] | bool, ANY_CASE] = "auto"
    """`auto`: training jobs ask for a GPU unless `mapping.device` is `cpu`. true: they ask anyway. false: never."""
    max_minutes: Count | None = Field(default=None, ge=1)
    """The longest time limit that a job may ask for. A fit that needs longer resumes in its next attempt."""

    @field_validator("gpu_model")
    @classmethod
    def _is_accepted_by_snakemake(cls, model: str | None) -> str | None:
        if model and not re.fullmatch(r"[\w.]+", model, re.ASCII):
            raise ValueError(
                f"Snakemake's Slurm plugin refuses '{model}': it takes only letters, digits, '_' and '.'. "
                "Choose the card with cluster.constraint or cluster.gpu_partition instead."
            )
        return model

"""Find the partition for GPU jobs."""

import subprocess
from functools import cache

from spotatlas.core.errors import UserError


@cache
def partitions() -> dict[str, bool]:
    """Whether each partition has GPUs. The default one's name ends in `*`, as sinfo prints it."""
    try:
        listed = subprocess.run(["sinfo", "--noheader", "--format=%P %G"], capture_output=True, text=True, check=True)
    except FileNotFoundError:
        raise UserError("sinfo was not found. Run on a login node of the cluster, or use --cores N.") from None
    except subprocess.CalledProcessError as failed:
        raise UserError(f"sinfo failed: {failed.stderr.strip()}. Check that Slurm is up, and try again.") from None
    found: dict[str, bool] = {}
    for line in listed.stdout.splitlines():
        name, _, resources = line.partition(" ")
        found[name] = found.get(name, False) or any(part.startswith("gpu") for part in resources.split(","))
    return found


def choose_gpu_partition(has_gpus: dict[str, bool]) -> str:
    candidates = [name for name, has in has_gpus.items() if has]
    default = [name.removesuffix("*") for name in candidates if name.endswith("*")]
    if default or len(candidates) == 1:
        return (default or candidates)[0]
    if candidates:
        raise UserError(
            f"config/config.yaml: several partitions have GPUs ({', '.join(candidates)}). "
            "Set cluster.gpu_partition to one of them."
        )
    raise UserError(
        "config/config.yaml: sinfo shows no partition with GPUs. "
        "Set cluster.gpu_partition if one is hidden, or mapping.device to cpu."
    )

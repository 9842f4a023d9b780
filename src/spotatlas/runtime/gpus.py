"""This machine's GPUs, seen without importing torch."""

import fcntl
import logging
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

log = logging.getLogger(__name__)


def _cards() -> list[list[str]]:
    """The index, UUID and MiB of each card."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=index,uuid,memory.total", "--format=csv,noheader,nounits"]
    listed = subprocess.run(query, capture_output=True, text=True)
    return [line.split(", ") for line in listed.stdout.splitlines()] if listed.returncode == 0 else []


def visible_gpus() -> list[str]:
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    if named is None:
        return [uuid for _, uuid, _ in _cards()]
    return [name.strip() for name in named.split(",") if name.strip() not in ("", "-1", "NoDevFiles")]


def smallest_gpu_gib() -> float | None:
    visible = visible_gpus()
    sizes = [int(mib) for index, uuid, mib in _cards() if (index in visible or uuid in visible) and mib.isdigit()]
    return min(sizes) / 1024 if sizes else None


@contextmanager
def lease_gpus(count: int, locks: Path) -> Iterator[None]:
    """Make `count` GPUs that no other job of this run holds the only visible ones. Slurm does so itself."""
    visible = visible_gpus()
    if len(visible) <= count:
        yield
        return
    locks.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        taken: list[str] = []
        while len(taken) < count:
            held.close()  # holding some while waiting for more could deadlock
            taken = []
            for position, name in enumerate(visible):
                if len(taken) < count and _lock(held, locks / f"gpu-{position}.lock"):
                    taken.append(name)
            if len(taken) < count:
                time.sleep(1)
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(taken)
        log.info("Took CUDA_VISIBLE_DEVICES=%s", ",".join(taken))
        yield


def _lock(held: ExitStack, path: Path) -> bool:
    try:
        fcntl.flock(held.enter_context(path.open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

"""This machine's GPUs, seen without importing torch into this process."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import pynvml
from filelock import FileLock, Timeout

from spotatlas.core.logs import log
from spotatlas.core.units import GIB

Answer = TypeVar("Answer")


def _ask(query: Callable[..., Answer], *arguments: Any) -> Answer | None:
    """NVML raises for whatever a machine lacks: the driver, MIG, or the right to look."""
    with suppress(pynvml.NVMLError):
        return query(*arguments)
    return None


def _sizes_by_uuid() -> dict[str, float | None]:
    """The GiB of each card, or of each slice of a card that MIG divides."""
    _ask(pynvml.nvmlInit)
    found = {}
    for index in range(_ask(pynvml.nvmlDeviceGetCount) or 0):
        if not (card := _ask(pynvml.nvmlDeviceGetHandleByIndex, index)):
            continue
        places = range(_ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, card) or 0)
        slices = [part for place in places if (part := _ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, place))]
        for part in slices or [card]:
            memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, part)
            found[pynvml.nvmlDeviceGetUUID(part)] = memory.total / GIB if memory else None
    return found


def named_gpus() -> list[str]:
    named = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return [name.strip() for name in named if name.strip() not in ("", "-1", "NoDevFiles")]


def visible_gpus() -> list[str]:
    return named_gpus() if "CUDA_VISIBLE_DEVICES" in os.environ else list(_sizes_by_uuid())


def has_gpu() -> bool:
    """A slice counts even where NVML will not describe it."""
    return bool(visible_gpus() and _sizes_by_uuid()) or any(name.startswith("MIG-") for name in named_gpus())


def usable_gpus(n_needed: int) -> tuple[str | None, float | None]:
    """Why PyTorch cannot train on them, if so, and the GiB of the smallest."""
    # NVML and CUDA number the cards differently, so NVML is asked only by UUID, and PyTorch for the rest.
    obstacle, sizes = _ask_pytorch(n_needed)
    names = tuple(visible_gpus())  # CUDA takes the start of a UUID too
    sizes += [gib for uuid, gib in _sizes_by_uuid().items() if gib and uuid.startswith(names)]
    return obstacle, min(sizes, default=None)


def _ask_pytorch(n_needed: int) -> tuple[str | None, list[float]]:
    code = f"from spotatlas.engine.devices import print_gpus; print_gpus({n_needed})"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        return f"PyTorch ends with code {done.returncode} when it opens the GPU ({last_line})", []
    return tuple(json.loads(done.stdout.splitlines()[-1]))


@contextmanager
def lease_gpus(n_gpus: int, locks: Path) -> Iterator[None]:
    """Make `n_gpus` GPUs that no other job of this run holds the only visible ones. A scheduler does so itself."""
    visible = visible_gpus()
    if len(visible) <= n_gpus:
        yield
        return
    for tries in count():
        with ExitStack() as held:  # holding some while waiting for more could deadlock
            taken: list[str] = []
            for position, name in enumerate(visible):
                with suppress(Timeout):
                    if len(taken) < n_gpus:
                        held.enter_context(FileLock(locks / f"gpu-{position}.lock", blocking=False))
                        taken.append(name)
            if len(taken) == n_gpus:
                os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(taken)
                log.info("Took CUDA_VISIBLE_DEVICES=%s", ",".join(taken))
                yield
                return
        if not tries:
            log.info("Waiting for other jobs of this project to free %d of the GPUs %s.", n_gpus, ", ".join(visible))
        time.sleep(1)

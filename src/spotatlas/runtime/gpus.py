"""This machine's GPUs, seen without importing torch."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pynvml
from filelock import FileLock, Timeout

from spotatlas.core.logs import log
from spotatlas.core.units import GIB

Answer = TypeVar("Answer")


class _Gpu(NamedTuple):
    """A card, or one slice of a card that MIG divides."""

    number: str  # of the card
    card: str  # the card's UUID
    uuid: str
    gib: float | None

    def is_called(self, name: str) -> bool:
        """CUDA_VISIBLE_DEVICES takes an index, or the start of a UUID."""
        return name == self.number or self.uuid.startswith(name) or self.card.startswith(name)


def _ask(query: Callable[..., Answer], *arguments: Any) -> Answer | None:
    """NVML raises for whatever a machine lacks: the driver, MIG, or the right to look."""
    with suppress(pynvml.NVMLError):
        return query(*arguments)
    return None


def _gpus() -> list[_Gpu]:
    _ask(pynvml.nvmlInit)
    found = []
    for index in range(_ask(pynvml.nvmlDeviceGetCount) or 0):
        if not (card := _ask(pynvml.nvmlDeviceGetHandleByIndex, index)):
            continue
        places = range(_ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, card) or 0)
        slices = [part for place in places if (part := _ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, place))]
        for part in slices or [card]:
            memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, part)
            uuids = pynvml.nvmlDeviceGetUUID(card), pynvml.nvmlDeviceGetUUID(part)
            found.append(_Gpu(str(index), *uuids, memory.total / GIB if memory else None))
    return found


def named_gpus() -> list[str]:
    named = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return [name.strip() for name in named if name.strip() not in ("", "-1", "NoDevFiles")]


def visible_gpus() -> list[str]:
    return named_gpus() if "CUDA_VISIBLE_DEVICES" in os.environ else [gpu.uuid for gpu in _gpus()]


def _usable() -> list[_Gpu]:
    visible = visible_gpus()
    return [gpu for gpu in _gpus() if any(map(gpu.is_called, visible))]


def has_gpu() -> bool:
    """A slice counts even where NVML will not describe it."""
    return bool(_usable()) or any(name.startswith("MIG-") for name in named_gpus())


def smallest_gpu_gib() -> float | None:
    return min((gpu.gib for gpu in _usable() if gpu.gib), default=None)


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

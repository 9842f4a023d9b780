"""Settle on a device, and say which one it really is."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager

import pynvml
import torch

from spotatlas.core.errors import UserError
from spotatlas.core.units import GIB
from spotatlas.engine.fit import host_peak_bytes
from spotatlas.engine.interface import Hardware

log = logging.getLogger(__name__)
_LIBRARY_BYTES = GIB
_OLDEST_DRIVER = {"12": 525, "13": 580}  # for each major version of CUDA


def claim_device(hardware: Hardware, rank: int = 0) -> torch.device:
    """A job that waited for a GPU must not quietly spend days on the CPU beside it."""
    torch.set_num_threads(max(1, hardware.threads // hardware.ranks))
    device = torch.device("cpu")
    if hardware.device != "cpu":
        obstacle = _cuda_obstacle(hardware.ranks, rank)
        if not obstacle:
            device = torch.device("cuda", rank)
            torch.cuda.set_device(device)
        elif hardware.device == "cuda" or hardware.was_given_gpu:
            raise UserError(
                f"This job should train on a GPU, but {obstacle}. See docs/cluster.md for a PyTorch build that "
                "suits the card and its driver, or set mapping.device to cpu in config/config.yaml."
            )
        else:
            log.info("Not using a GPU: %s.", obstacle)
    log.info("Device: %s", describe_device(device))
    return device


def _cuda_obstacle(n_needed: int, index: int) -> str | None:
    if not torch.backends.cuda.is_built():
        return f"PyTorch {torch.__version__} was built without CUDA"
    if not torch.cuda.is_available():
        return driver_obstacle() or "PyTorch sees no GPU"
    if torch.cuda.device_count() < n_needed:
        return f"mapping.gpus is {n_needed} and PyTorch sees only {torch.cuda.device_count()}"
    try:
        torch.ones(1, device=f"cuda:{index}").exp().item()
    except RuntimeError as failure:  # such as a V100, for which CUDA 13 builds have no code
        return f"PyTorch cannot run on the {torch.cuda.get_device_name(index)} ({str(failure).splitlines()[0]})"
    return None


def print_gpus(n_needed: int) -> None:
    """For the plan, which must not open a GPU itself: why the fits cannot use one, or else the GiB of each."""
    obstacle = _cuda_obstacle(n_needed, 0)
    cards = [] if obstacle else map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    print(json.dumps([obstacle, [card.total_memory / GIB for card in cards]]))


def driver_version() -> str | None:
    try:
        pynvml.nvmlInit()
        return pynvml.nvmlSystemGetDriverVersion()
    except pynvml.NVMLError:
        return None


def driver_obstacle() -> str | None:
    """A site can lift this limit with NVIDIA's compatibility package, so a GPU that works has the last word."""
    driver, cuda = driver_version(), torch.version.cuda or ""
    needed = _OLDEST_DRIVER.get(cuda.partition(".")[0], 0)
    if not driver or int(driver.partition(".")[0]) >= needed or torch.cuda.is_available():
        return None
    return f"PyTorch {torch.__version__} is built for CUDA {cuda}, which needs driver {needed} or later, not {driver}"


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    threads = torch.get_num_threads()
    return f"cpu ({threads} thread{'s' * (threads > 1)})"


def peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    return host_peak_bytes()


def bytes_of_the_caller(device: torch.device) -> int:
    """Call before a fit. What the process has taken beyond its libraries, as a notebook may have, is not the fit's."""
    return max(0, peak_bytes(device) - _LIBRARY_BYTES)


@contextmanager
def explaining_out_of_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise UserError(
            "The GPU ran out of memory. Lower chunking.memory_gb in config/config.yaml (results/plan.txt shows what "
            "was assumed), or set chunking.max_spots, so that the atlas is split into smaller chunks."
        ) from None

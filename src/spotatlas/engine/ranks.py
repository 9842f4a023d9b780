"""Several processes that make one fit, each with a share of the spots. One rank alone needs no process of its own."""

import logging
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import torch
import torch.distributed as distributed
from torch import Tensor
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, start_processes

from spotatlas.core.errors import UserError
from spotatlas.core.logs import start_log

Result = TypeVar("Result")
PATIENCE = timedelta(minutes=10)  # a rank that keeps the others waiting for longer is taken to hang


class RankDiedError(Exception):
    def __init__(self, cause: str, rank: int) -> None:
        super().__init__(cause)
        self.rank = rank


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    meeting_file: str = ""
    patience: timedelta = PATIENCE

    def meet(self, device: torch.device) -> None:
        if self.meeting_file:
            # With NCCL alone, `gather_spots` would stage every rank's rows in the memory of GPU 0.
            backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
            store = distributed.FileStore(self.meeting_file, self.size)
            distributed.init_process_group(
                backend, store=store, rank=self.rank, world_size=self.size, timeout=self.patience
            )

    def sum(self, tensor: Tensor) -> Tensor:
        """In place."""
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def gather_spots(self, rows: Tensor) -> Tensor | None:
        """On rank 0, every rank's rows in the order of the spots. Spot i belongs to rank i % size."""
        if self.size == 1:
            return rows.cpu()
        shares: Any = [None] * self.size if self.rank == 0 else None
        distributed.gather_object(rows.cpu(), shares)
        if self.rank != 0:
            return None
        whole = rows.new_empty(sum(map(len, shares)), *rows.shape[1:], device="cpu")
        for rank, share in enumerate(shares):
            whole[rank :: self.size] = share
        return whole


def run_ranks(work: Callable[[Ranks], Result], size: int, patience: timedelta = PATIENCE) -> Result:
    """Run `work` on every rank, and return rank 0's result. If one rank fails, all are ended at once."""
    if size == 1:
        return work(Ranks())
    try:
        return run_apart(work, size, patience)
    except RankDiedError as death:
        raise UserError(
            f"Rank {death.rank} of the {size} in this fit died, or waited in vain for another: {death}. "
            "Run the workflow again, and the fit resumes from its checkpoint."
        ) from None


def run_apart(work: Callable[[Ranks], Result], size: int, patience: timedelta = PATIENCE) -> Result:
    """The same, but one rank alone gets a process of its own too."""
    log_files = [h.baseFilename for h in logging.getLogger("spotatlas").handlers if isinstance(h, logging.FileHandler)]
    # They meet in a file of their own, so no port is fixed and two jobs can share a node.
    with tempfile.TemporaryDirectory(prefix="spotatlas-") as folder:
        order = Path(folder, "order")
        order.write_bytes(pickle.dumps((work, size, patience, log_files)))
        if codes := _launch(order, size):
            _explain(codes, Path(folder))
        return pickle.loads(Path(folder, "outcome-0").read_bytes())


def loopback_only() -> dict[str, str]:
    """The environment in which the ranks listen on no network."""
    return dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], "lo0" if sys.platform == "darwin" else "lo")


def _launch(order: Path, size: int) -> dict[int, int]:
    """The exit codes of the ranks that failed."""
    # A command and not a function, for which the launcher would run the job's script again in every rank.
    command = "-c", f"from {__name__} import run_rank; run_rank()", order, os.getpid()
    handlers = {name: signal.getsignal(name) for name in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)}
    processes = start_processes(
        "ranks",
        sys.executable,
        args={rank: (*command, rank) for rank in range(size)},
        envs={rank: loopback_only() | {"PYTHONPATH": os.pathsep.join(sys.path)} for rank in range(size)},
        logs_specs=DefaultLogsSpecs(str(order.parent)),
    )
    try:
        if threading.current_thread() is threading.main_thread():
            for name, handler in handlers.items():
                signal.signal(name, handler)  # the launcher's own would make a time limit look like a bug
        result = processes.wait(period=0.1)
    finally:
        processes.close()
    assert result is not None
    return {rank: failure.exitcode for rank, failure in result.failures.items()}


def _explain(codes: dict[int, int], folder: Path) -> NoReturn:
    said = {rank: pickle.loads(path.read_bytes()) for rank in codes if (path := folder / f"outcome-{rank}").exists()}
    for cause in said.values():
        if isinstance(cause, UserError):
            raise cause
    # A rank that a signal ended explains the others, unless it was the launcher's SIGTERM.
    rank = min(codes, key=lambda rank: (codes[rank] == -signal.SIGTERM, codes[rank]))
    cause = said[rank] if isinstance(said.get(rank), str) else f"it ended with code {codes[rank]}"
    raise RankDiedError(cause, rank)


def run_rank() -> None:
    """The main function of a rank's process."""
    order, parent, rank = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    work, size, patience, log_files = pickle.loads(order.read_bytes())
    log = start_log(log_files, prefix=f"[rank {rank}] ")
    log.info("Process %d", os.getpid())
    try:
        outcome, code = work(Ranks(rank, size, str(order.with_name("meet")), patience)), 0
    except UserError as error:
        outcome, code = error, 1
    except Exception as error:
        log.exception("Unexpected failure")
        outcome, code = f"{type(error).__name__}: {error}", 1
    partial = order.with_name(f"partial-{rank}")
    partial.write_bytes(pickle.dumps(outcome))
    partial.replace(order.with_name(f"outcome-{rank}"))
    if code == 0 and size > 1 and distributed.is_initialized():
        distributed.barrier()  # no rank leaves while another still reads from it
    os._exit(code)  # an orderly exit could wait for a rank that is gone


def _end_with(parent: int) -> None:
    """The launcher cannot end its ranks if it is killed itself."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)

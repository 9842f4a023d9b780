"""Several processes that make one fit, each with a share of the spots. A team of one needs no processes."""

import logging
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as distributed
from torch import Tensor

from spotatlas.core.errors import UserError
from spotatlas.core.logs import start_log

Result = TypeVar("Result")
PATIENCE = timedelta(minutes=10)  # a rank that keeps the others waiting for longer is taken to hang


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    meeting_file: str = ""
    patience: timedelta = PATIENCE

    def meet(self, device: torch.device) -> None:
        if self.size > 1:
            backend, store = (
                "nccl" if device.type == "cuda" else "gloo",
                distributed.FileStore(self.meeting_file, self.size),
            )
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
    log_files = [h.baseFilename for h in logging.getLogger("spotatlas").handlers if isinstance(h, logging.FileHandler)]
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    environment = os.environ | loopback | {"PYTHONPATH": os.pathsep.join(sys.path)}
    # They meet in a file of their own, so no port is fixed and two jobs can share a node.
    with tempfile.TemporaryDirectory(prefix="spotatlas-") as folder, ExitStack() as running:
        ranks = []
        for rank in range(size):
            order = Path(folder, f"order-{rank}")
            order.write_bytes(pickle.dumps((work, Ranks(rank, size, f"{folder}/meet", patience), log_files)))
            # Not multiprocessing, whose children would run the job's script again.
            command = [sys.executable, "-c", f"from {__name__} import run_rank; run_rank()", str(order)]
            ranks.append(running.enter_context(subprocess.Popen(command, env=environment, stdin=subprocess.PIPE)))
            running.callback(ranks[-1].kill)
        _wait_for(ranks, Path(folder))
        return pickle.loads(Path(folder, "outcome-0").read_bytes())


def _wait_for(ranks: list[subprocess.Popen[bytes]], folder: Path) -> None:
    while not any(codes := [process.poll() for process in ranks]):
        if None not in codes:
            return
        time.sleep(0.1)
    time.sleep(1)  # the rank that caused it may not be the first to end
    # A negative code, from a signal, explains the others.
    code, rank = min((code, rank) for rank, process in enumerate(ranks) if (code := process.poll()))
    outcome = folder / f"outcome-{rank}"
    cause = pickle.loads(outcome.read_bytes()) if outcome.exists() else f"it ended with code {code}"
    if isinstance(cause, UserError):
        raise cause
    raise UserError(
        f"Rank {rank} of the {len(ranks)} in this fit died, or waited in vain for another: {cause}. "
        "Run the workflow again, and the fit resumes from its checkpoint."
    )


def run_rank() -> None:
    """The main function of a rank's process."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    order = Path(sys.argv[1])
    work, team, log_files = pickle.loads(order.read_bytes())
    log = start_log(log_files, prefix=f"[rank {team.rank}] ")
    log.info("Process %d", os.getpid())
    try:
        outcome, code = work(team), 0
    except UserError as error:
        outcome, code = error, 1
    except Exception as error:
        log.exception("Unexpected failure")
        outcome, code = f"{type(error).__name__}: {error}", 1
    order.with_name(f"outcome-{team.rank}").write_bytes(pickle.dumps(outcome))
    if code == 0:
        distributed.barrier()  # no rank leaves while another still reads from it
    os._exit(code)  # an orderly exit could wait for a rank that is gone


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end of the pipe closes
    os._exit(1)

"""Go on after a Snakemake that was killed. Its lock stays behind, and its jobs run on without it.

Snakemake's lock does not say whose it is. So each run keeps a record, which it removes when it ends in order.
"""

import os
import shutil
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout

from spotatlas.core.files import read_json, write_json
from spotatlas.runtime.slurm.queue import is_over, queued

Say = Callable[[str], None]
_MARK = "SPOTATLAS_RUN"  # in the environment of every process that a run starts
_LONGEST_PAUSE_SECONDS = 30
_NO_LOCKS = OSError, NotImplementedError  # on a disk without them, or on another user's file


class RunRecord:
    def __init__(self, folder: Path) -> None:
        self.folder, self._owner_file = folder, folder / "owner.json"
        self.owner: dict[str, Any] = read_json(self._owner_file) if self._owner_file.exists() else {}
        self.sign_of_life = FileLock(folder / "alive.lock", blocking=False)  # the kernel frees it with its process
        self.has_unseen_jobs = False

    def __str__(self) -> str:
        return f"process {self.owner['pid']} on {self.owner['host']}"

    def note(self, **facts: Any) -> None:
        self.owner |= facts
        write_json(self._owner_file, self.owner)

    def is_gone(self) -> bool | None:
        """None if that cannot be told from here: on many shared disks, a file's lock holds for one machine only."""
        try:
            with self.sign_of_life:
                is_here = self.owner["host"] == socket.gethostname() and self.owner.get("has_sign_of_life")
        except Timeout:
            return False
        except _NO_LOCKS:
            is_here = False
        return True if is_here or self._has_lost_its_job() else None

    def _has_lost_its_job(self) -> bool:
        job = self.owner["slurm_job"]
        is_requeued = job == os.environ.get("SLURM_JOB_ID") and self.owner.get("restarts", 0) < _restarts()
        return bool(job) and (is_requeued or is_over(job))

    def jobs_left(self) -> str:
        """Those that still run or wait, in words."""
        if name := self.owner.get("job_name"):
            ids = " ".join(job for job, found in queued(name).items() if not found.ending)
            return ids and f"its Slurm jobs {ids} (to go on without them: scancel {ids})"
        processes = psutil.process_iter(["environ"])
        ids = " ".join(
            str(each.pid) for each in processes if (each.info["environ"] or {}).get(_MARK) == self.folder.name
        )
        return ids and f"its processes {ids} (to go on without them: kill {ids})"


def _restarts() -> int:
    """A job that Slurm requeues keeps its id."""
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


@contextmanager
def recorded_run(records: Path, executor: str) -> Iterator[RunRecord]:
    run = RunRecord(records / uuid.uuid4().hex)
    with suppress(*_NO_LOCKS):
        run.sign_of_life.acquire()
    try:
        where = {"host": socket.gethostname(), "pid": os.getpid(), "slurm_job": os.environ.get("SLURM_JOB_ID")}
        run.note(**where, restarts=_restarts(), executor=executor, has_sign_of_life=run.sign_of_life.is_locked)
        os.environ[_MARK] = run.folder.name
        yield run
    finally:
        run.sign_of_life.release()
        if not run.has_unseen_jobs:  # after Ctrl-C, a job may have escaped being cancelled
            shutil.rmtree(run.folder, ignore_errors=True)


def take_over(own: RunRecord, locks: Path, say: Say) -> None:
    """Wait for the jobs of killed runs, and remove the lock if no other run can hold it."""
    others = [RunRecord(file.parent) for file in own.folder.parent.glob("*/owner.json") if file.parent != own.folder]
    left_locks = list(locks.glob("*.lock"))
    gone = [run for run in others if _is_surely_gone(run, is_locked=bool(left_locks), say=say)]
    for run in gone:
        say(f"An earlier Snakemake ({run}) was cut short. This one goes on from there.")
        _wait_for_jobs(run, say)
    if gone and gone == others:
        for lock in left_locks:
            lock.unlink(missing_ok=True)
        for run in gone:
            shutil.rmtree(run.folder, ignore_errors=True)


def _is_surely_gone(run: RunRecord, *, is_locked: bool, say: Say) -> bool:
    is_gone = run.is_gone()
    if is_gone is False:
        say(f"Another Snakemake is at work in this folder: {run}.")
    elif not is_locked:
        return True  # the user has vouched for it with --unlock
    elif is_gone is None:
        say(
            f"This folder is locked by {run}, and it cannot be told from here whether that still runs. Give the same "
            "command on that machine, or run `snakemake --unlock` if you know that the process is gone."
        )
    elif run.owner["executor"] not in ("local", "slurm"):  # whose jobs cannot be seen
        say(
            f"An earlier Snakemake ({run}) was killed, and its {run.owner['executor']} jobs may still run. When they "
            "have ended, run `snakemake --unlock`."
        )
    else:
        return True
    return False


def _wait_for_jobs(run: RunRecord, say: Say) -> None:
    said, pause = "", 1.0
    while left := run.jobs_left():
        if left != said:
            say(f"So that nothing runs twice, it waits for {left}.")
        time.sleep(pause)
        said, pause = left, min(1.1 * pause, _LONGEST_PAUSE_SECONDS)

"""The edge of every job: its log, and the message that reaches the console when it fails."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spotatlas.core.errors import UserError
from spotatlas.core.files import write_text
from spotatlas.core.logs import log, start_log

_FAILURE = ".failure"


@contextmanager
def job(log_file: str) -> Iterator[None]:
    """A failure is logged, and also left beside the log, where `failures` finds it."""
    start_log([log_file])
    note = Path(log_file).with_suffix(_FAILURE)
    # Written first, because a job that is killed gets no chance to.
    _leave(note, "The job was killed, as Slurm does when it runs out of memory or time. Finished work is kept.")
    try:
        yield
    except UserError as error:
        log.error("%s", error)
        _leave(note, str(error))
        sys.exit(1)
    except Exception as error:
        log.exception("Unexpected failure")
        _leave(note, f"Unexpected {type(error).__name__}: {error}\nThe log has the traceback.")
        sys.exit(1)
    note.unlink(missing_ok=True)
    gc.freeze()  # or Python would spend half a second of its exit on searching the libraries' objects for garbage


def _leave(note: Path, message: str) -> None:
    with suppress(UserError):  # a full disk, which the job's own message will name
        note.unlink(missing_ok=True)
        write_text(note, message)


def forget_failures(logs: str) -> None:
    for note in Path(logs).rglob(f"*{_FAILURE}"):
        note.unlink()


def failure_of(log_file: Path) -> str | None:
    note = log_file.with_suffix(_FAILURE)
    return note.read_text(encoding="utf-8") if note.exists() else None


def failures(logs: str) -> str:
    """Of a job on a cluster, Snakemake says only that it failed. This is what the jobs said themselves."""
    notes = sorted(Path(logs).rglob(f"*{_FAILURE}"))
    return "".join(f"\n{note.with_suffix('.log')} says:\n{note.read_text(encoding='utf-8')}\n" for note in notes)

"""The edge of every job: its log, and the message that reaches the console when it fails."""

import gc
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spotatlas.core.errors import UserError
from spotatlas.core.files import write_text
from spotatlas.core.logs import log, start_log

_KILLED = (
    "The job was killed, most often for lack of memory or, on a cluster, of time. Finished work is kept, so run again. "
    "If memory was short, lower chunking.memory_gb first."
)


@contextmanager
def job(log_file: str) -> Iterator[None]:
    """A failure is logged, and also left beside the log, where `failure_of` finds it."""
    start_log([log_file])
    # HDF5 reports through these two each object that it cannot close on a full disk, which would flood the console.
    sys.excepthook = lambda *error: log.info("Not raised:", exc_info=error)
    sys.unraisablehook = lambda error: log.info("Not raised: %r", error.exc_value)
    logging.raiseExceptions = False  # nor can the log be written then
    note = failure_note(Path(log_file))
    _leave(note, _KILLED)  # first, because a job that is killed gets no chance to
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
    with suppress(UserError):  # a full disk, which the console then names itself
        note.unlink(missing_ok=True)
        write_text(note, message)


def failure_note(log_file: Path) -> Path:
    return log_file.with_suffix(".failure")


def failure_of(log_file: Path) -> str | None:
    note = failure_note(log_file)
    return note.read_text(encoding="utf-8") if note.exists() else None

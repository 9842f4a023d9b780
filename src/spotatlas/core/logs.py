"""A process's log."""

import logging
import os
from collections.abc import Iterable

log = logging.getLogger("spotatlas")
QUIET = "SPOTATLAS_QUIET"  # set for jobs whose stderr is a console that shows no detail


class _Formatter(logging.Formatter):
    """The console repeats the lines that are marked as warnings."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        if record.levelno == logging.WARNING:
            record.message = f"Warning: {record.message.removeprefix('Warning: ')}"
        return super().formatMessage(record)


def start_log(files: Iterable[str], *, prefix: str = "") -> logging.Logger:
    """To the files and, unless that is kept quiet, to stderr."""
    handlers: list[logging.Handler] = [logging.FileHandler(file, encoding="utf-8") for file in files]
    if not os.environ.get(QUIET):
        handlers.append(logging.StreamHandler())
    for handler in handlers:
        handler.setFormatter(_Formatter(f"%(asctime)s {prefix}%(message)s", "%H:%M:%S"))
        log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    return log

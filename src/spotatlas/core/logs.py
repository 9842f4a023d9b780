"""A process's log."""

import logging
from collections.abc import Iterable

log = logging.getLogger("spotatlas")


def start_log(files: Iterable[str], *, prefix: str = "") -> logging.Logger:
    """To the files and to stderr."""
    handlers: list[logging.Handler] = [logging.FileHandler(file, encoding="utf-8") for file in files]
    handlers.append(logging.StreamHandler())
    for handler in handlers:
        handler.setFormatter(logging.Formatter(f"%(asctime)s {prefix}%(message)s", "%H:%M:%S"))
        log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    return log

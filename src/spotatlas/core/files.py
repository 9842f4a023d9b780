"""Atomic writes: a reader sees the old file or the whole new one, whenever the writer is killed."""

import errno
import json
import os
import re
import secrets
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from spotatlas.core.csv_format import csv_parts
from spotatlas.core.digests import digest
from spotatlas.core.errors import UserError
from spotatlas.core.reading import reading_back
from spotatlas.core.units import MIB

_HOST = digest(socket.gethostname())[:8]
_LONGEST_SILENCE_SECONDS = 24 * 3600


@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, whose file or folder replaces `path` if the block succeeds."""
    path = Path(path)
    partial, replaced = _partial_path(path), _partial_path(path)
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            for leftover in path.parent.glob(".partial-*"):
                if _is_abandoned(leftover, path.name):
                    _remove(leftover)
            yield partial
            if partial.is_dir() and path.is_dir():
                path.rename(replaced)  # a folder cannot be renamed over another
            partial.replace(path)
    finally:
        _remove(partial)
        _remove(replaced)


def _partial_path(path: Path) -> Path:
    return path.with_name(f".partial-{_HOST}.{os.getpid()}.{secrets.token_hex(4)}-{path.name}")


def _is_abandoned(partial: Path, name: str) -> bool:
    """Whether a killed writer of this name left it. Of a writer on another machine, only its silence can tell."""
    found = re.fullmatch(rf"\.partial-(\w+)\.(\d+)\.\w+-{re.escape(name)}", partial.name)
    if found and found[1] == _HOST and not psutil.pid_exists(int(found[2])):
        return True
    with suppress(FileNotFoundError):
        return bool(found) and time.time() - partial.stat().st_mtime > _LONGEST_SILENCE_SECONDS
    return False


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Say so if the block failed for lack of space. Not every library passes that on, so a trial write finds out."""
    try:
        yield
    except Exception:
        try:
            with tempfile.TemporaryFile(dir=next(folder for folder in path.parents if folder.is_dir())) as trial:
                trial.write(bytes(MIB))
                trial.flush()
                os.fsync(trial.fileno())
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise UserError(
                    f"{path} could not be written: there is no space left on its disk, or in your quota. Free some, "
                    "and run again. Finished work is kept."
                ) from None
        raise


def write_text(path: str | Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: str | Path, value: Any, *, indent: int | None = 2) -> None:
    """Without an indent, a long list is written many times sooner."""
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: str | Path) -> Any:
    with reading_back(path):
        return json.loads(Path(path).read_bytes())


def write_csv(path: str | Path, table: pd.DataFrame, *, rounded: bool = True) -> None:
    """Without the index, and with seven digits if `rounded`. `read_table` gives its text back."""
    with atomic(path) as partial, partial.open("wb") as file:
        file.writelines(csv_parts(table, rounded=rounded))

"""Atomic writes: a reader sees the old file or the whole new one, whenever the writer is killed."""

import errno
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from spotatlas.core.csv_rows import csv_parts
from spotatlas.core.errors import UserError
from spotatlas.core.reading import reading_back
from spotatlas.core.units import MIB


@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that replaces `path` if the block succeeds."""
    path = Path(path)
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            _remove_partials(path)
            yield partial
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _remove_partials(path: Path) -> None:
    """What killed writers left of this file."""
    for partial in path.parent.glob(".partial-*"):
        if re.sub(r"^\.partial-\d+-", "", partial.name) == path.name:
            partial.unlink(missing_ok=True)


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


def write_csv(path: str | Path, table: pd.DataFrame) -> None:
    """Without the index. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with atomic(path) as partial, partial.open("wb") as file:
        file.writelines(csv_parts(table))

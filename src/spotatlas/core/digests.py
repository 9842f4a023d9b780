"""Short names for contents: equal contents get equal names, on any machine."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

_LENGTH = 32


def digest(*parts: Any) -> str:
    """Of plain values and arrays, nested in lists and dicts."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_plain).encode()).hexdigest()[:_LENGTH]


def _plain(array: np.ndarray | np.generic) -> list[Any]:
    if array.dtype.hasobject:
        return array.tolist()
    return [array.dtype.str, array.shape, hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_LENGTH]


def stamp(paths: Iterable[str | Path]) -> str:
    """Changes when a file is added, removed, or replaced by another, even an older one. Nothing is read."""
    found = {str(path): Path(path).stat() for path in paths if Path(path).is_file()}
    return digest({path: (status.st_size, status.st_mtime_ns) for path, status in found.items()})

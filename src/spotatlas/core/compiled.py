"""Compiled loops: numba with a cache that is never stale, and arrays that suit its vectors."""

import ast
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache

from spotatlas.core.digests import file_digest

_CACHE_LINE = 64  # bytes


def compiled(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a loop that releases the interpreter's lock, and keep it on disk. `options` are those of `numba.njit`.

    numba's own cache watches only the function's file, though the constants and functions that the file imports are
    compiled in. This one also watches those files.
    """
    if function is None:
        return partial(compiled, **options)
    loop = numba.njit(**{"error_model": "numpy", "nogil": True} | options)(function)
    loop._cache = FunctionCache(function)
    loop._cache._cache_file._source_stamp = _source_digests(function.__module__)
    return loop


@cache
def _source_digests(module: str) -> list[str]:
    """Of the module, and of all that it imports from its own package, directly or not."""
    package, found, digests = module.partition(".")[0], [module], []
    for name in found:  # which grows meanwhile
        path = Path(sys.modules[name].__file__ or "")
        digests.append(file_digest(path))
        found += [each for each in _imports(path) if each.partition(".")[0] == package and each not in found]
    return digests


@cache
def _imports(path: Path) -> list[str]:
    names = []
    for statement in ast.parse(path.read_bytes()).body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module:
            names += [statement.module, *(f"{statement.module}.{alias.name}" for alias in statement.names)]
    return [name for name in names if name in sys.modules]


def aligned_zeros(n_rows: int, width: int, dtype: type) -> np.ndarray:
    """It starts on a cache line. NumPy's own need not, and vectors that straddle two lines are slower."""
    room: np.ndarray = np.zeros(n_rows * width + _CACHE_LINE, dtype)
    return room[-room.ctypes.data % _CACHE_LINE // room.itemsize :][: n_rows * width].reshape(n_rows, width)

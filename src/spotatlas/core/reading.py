"""A failure to read a file becomes a message that names the file. A mistake in our own code keeps its traceback."""

import errno
import gzip
import lzma
import re
import traceback
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, cast

from spotatlas.core.errors import UserError

# These raise errors of every class on a damaged file, so where an error comes from says more than its class.
_DECODERS = re.compile(
    r"(anndata\._io|gzip|h5py|json|numpy\.lib\._?(npyio|format)(_impl)?|openpyxl|pandas\.io|PIL|pyarrow|pydantic|rdata"
    r"|numcodecs|(backports|compression)\.zstd|spatialdata|zarr|zipfile)(\.|$)"
)
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
_IN_MEMORY: ContextVar[dict[str, Any] | None] = ContextVar("in_memory", default=None)


class MalformedError(ValueError):
    """Raised inside `reading` where our own code finds that a file is not as its format prescribes."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise MalformedError(otherwise)


def not_found(path: str | Path) -> UserError:
    if "\\" in str(path):
        return UserError(f"{path} does not exist. Write the path as this computer sees it, with / between folders.")
    return UserError(f"{path} does not exist. Correct the path; a relative one starts from {Path.cwd()}.")


@contextmanager
def named_objects(objects: dict[str, Any]) -> Iterator[None]:
    """Within the block, each name can be given in place of a file's path, and is what messages call its object."""
    token = _IN_MEMORY.set(objects)
    try:
        yield
    finally:
        _IN_MEMORY.reset(token)


def in_memory(path: str | Path) -> Any:
    """The object that goes by this name, or None."""
    return (_IN_MEMORY.get() or {}).get(str(path))


def unpacked(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


@contextmanager
def reading(path: str | Path, kind: str, cure: str = "Copy or download it again.") -> Iterator[None]:
    """Turn a failure to read `path`, which should be `kind`, into a message."""
    try:
        yield
    except FileNotFoundError:
        raise not_found(path) from None
    except IsADirectoryError:
        raise UserError(f"{path} is a folder. Give the path of {kind}.") from None
    except PermissionError as error:
        raise UserError(f"{error.filename or path} may not be read. Ask its owner for read permission.") from None
    except BlockingIOError:
        raise UserError(f"{path} is locked by a program that has it open for writing. Close it there.") from None
    except Exception as error:
        if _lacks_space(error):
            raise UserError(
                f"A file could not be written while {path} was being read: there is no space left on its disk, or in "
                "your quota. Free some, in the project's folder and the temporary one, and run again."
            ) from None
        if not _is_damage(error):
            raise
        if isinstance(error, MemoryError):
            raise UserError(f"{path} needs more memory than there is, unless it is damaged. {cure}") from None
        detail = " ".join(str(error).split())[:200] or type(error).__name__
        raise UserError(f"{path} is truncated, damaged or not {kind} ({detail}). {cure}") from None


def reading_back(path: str | Path) -> AbstractContextManager[None]:
    """The same for a file that an earlier stage wrote. Deleting it has that stage run again."""
    return reading(path, "the file that the workflow wrote", f"Delete {path}, and run again.")


def _lacks_space(error: Exception) -> bool:
    # HDF5 does not always pass on more than its own text.
    in_text = any(f"errno = {number}," in str(error) for number in _NO_SPACE)
    return in_text or getattr(error, "errno", None) in _NO_SPACE


def _is_damage(error: Exception) -> bool:
    if isinstance(error, MalformedError | OSError | EOFError | UnicodeDecodeError | zlib.error | lzma.LZMAError):
        return True
    if isinstance(error, UserError | Warning):
        return False
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        module = frame.f_globals.get("__name__", "")
        if module.startswith("spotatlas.") or _DECODERS.match(module):
            return not module.startswith("spotatlas.")
    return False

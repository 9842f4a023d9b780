"""A library's failure to read a file becomes a message that names the file."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

from spotatlas.core.errors import UserError

# What h5py, gzip, Pillow, openpyxl and pandas raise on a file that is cut short or of another kind.
_DAMAGE = (
    *(OSError, EOFError, zlib.error, BadZipFile),
    *(AttributeError, LookupError, RuntimeError, SyntaxError, TypeError, ValueError),
)


def not_found(path: str | Path) -> UserError:
    if "\\" in str(path):
        return UserError(f"{path} does not exist. Write the path as this computer sees it, with / between folders.")
    return UserError(f"{path} does not exist. Correct the path; a relative one starts from {Path.cwd()}.")


@contextmanager
def reading(path: str | Path, kind: str, cure: str = "Copy or download it again.") -> Iterator[None]:
    """Turn a library's failure to read `path`, which should be `kind`, into a message."""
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
    except _DAMAGE as error:
        detail = " ".join(str(error).split())[:200]
        raise UserError(f"{path} is truncated, damaged or not {kind} ({detail}). {cure}") from None


@contextmanager
def reading_back(path: str | Path, *, delete: str | Path | None = None) -> Iterator[None]:
    """The same for a file that an earlier stage wrote. Deleting it, or `delete`, has that stage run again."""
    with reading(path, "the file that the workflow wrote", f"Delete {delete or path}, and run again."):
        yield

"""A receipt lies beside a costly file, and says what it was made from."""

from contextlib import suppress
from pathlib import Path

from spotatlas.core.errors import UserError
from spotatlas.core.files import read_json, write_json


def write_receipt(receipt: Path, file: Path, fingerprint: str) -> None:
    write_json(receipt, _contents(file, fingerprint))


def is_current(receipt: Path, file: Path, fingerprint: str) -> bool:
    """Whether the file was made from what has this fingerprint, and has not been cut short since."""
    with suppress(UserError):  # a missing or damaged receipt
        return file.is_file() and read_json(receipt) == _contents(file, fingerprint)
    return False


def _contents(file: Path, fingerprint: str) -> dict[str, object]:
    return {"fingerprint": fingerprint, "bytes": file.stat().st_size}

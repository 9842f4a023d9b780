"""What Snakemake does not see by itself: another installation of spotatlas, and an intermediate file cut short."""

import zipfile
from pathlib import Path

import spotatlas
from spotatlas.core.digests import stamp
from spotatlas.core.errors import UserError
from spotatlas.core.files import read_json, write_text


def note_installation(marker: Path) -> None:
    """Rewrite the marker if the package or the workflow is another than last time."""
    package = Path(spotatlas.__file__).parent
    folders = [package, *(package / "workflow" / name for name in ("rules", "scripts", "envs"))]
    files = [path for folder in folders for path in folder.rglob("[!.]*") if "__pycache__" not in path.parts]
    now = stamp(files)
    if not marker.exists() or marker.read_text("utf-8") != now:
        write_text(marker, now)


def is_damaged(path: str) -> bool:
    """A quick look at a .json or .npz file. The stage that reads it names whatever this misses."""
    if path.endswith(".npz"):
        return not zipfile.is_zipfile(path)
    try:
        read_json(path)
    except UserError:
        return True
    return False


def store_is_damaged(index: str) -> bool:
    if is_damaged(index):
        return True
    sizes = {Path(index).with_name(entry["file"]): entry.get("bytes") for entry in read_json(index)["sections"]}
    return any(not path.exists() or path.stat().st_size != size for path, size in sizes.items())

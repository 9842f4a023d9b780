"""The formats that sections and references come in.

The Snakefile asks here which files a path stands for, so a format's reader is imported only when it is opened.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from spotatlas.core.reading import in_memory, not_found, reading
from spotatlas.inputs.platforms.spaceranger_files import is_matrix, run_files

if TYPE_CHECKING:
    from spotatlas.config import Reference, SpotFiles
    from spotatlas.inputs.platforms.dataset import Dataset

_ZARR_MARKS = (".zgroup", "zarr.json")


class Platform(NamedTuple):
    reader: str
    """A module of this folder. Its `read(path, settings, stack)` gives a `Dataset`."""
    recognises: Callable[[Path], bool]
    files: Callable[[Path], list[Path]] = lambda path: [path]
    """All that it may read, under any settings. A change to one of them has the path read again."""
    labels_sections: bool = True
    """Whether it has a column that can name sections, so that it can be `samples`."""
    held_whole: bool = False
    """Whether all but its counts is in memory while it is read."""


def _ends_in(*suffixes: str) -> Callable[[Path], bool]:
    return lambda path: path.name.lower().removesuffix(".gz").endswith(suffixes)


def _is_zarr(path: Path) -> bool:
    return any(os.path.isfile(path / mark) for mark in _ZARR_MARKS)  # noqa: PTH113 - it never raises


def _is_spatialdata(path: Path) -> bool:
    """A store, or one of its tables."""
    return _is_zarr(path) and (path.parent.name == "tables" or not _is_zarr(path / "obs"))


def _zarr_files(path: Path) -> list[Path]:
    """Of the images and points, which have many thousand files, only those that describe them."""
    store = path.parent.parent if path.parent.name == "tables" else path
    found = []
    for folder, inner, names in os.walk(store):
        place = Path(folder).relative_to(store).parts
        if len(place) == 2 and place[0] in ("images", "labels", "points"):
            inner.clear()
        found += [Path(folder, name) for name in names]
    return found


H5AD = Platform("h5ad", _ends_in(".h5ad"))
PLATFORMS = [
    Platform("in_memory", lambda path: in_memory(path) is not None, lambda _: []),
    H5AD,
    Platform("rds", _ends_in(".rds"), held_whole=True),
    Platform("spatialdata_store", _is_spatialdata, _zarr_files, held_whole=True),
    Platform("zarr_store", _is_zarr, _zarr_files),
    Platform("spaceranger", lambda path: os.path.isdir(path) or is_matrix(path.name), run_files, labels_sections=False),  # noqa: PTH112
    Platform("unread", lambda _: True, labels_sections=False),
]


def platform_of(path: str | Path) -> Platform:
    return next(platform for platform in PLATFORMS if platform.recognises(Path(path)))


def source_files(path: str | Path) -> list[str]:
    """The existing files that may be read for a path of the sample sheet, or for `reference.path`."""
    return sorted({str(file) for file in platform_of(path).files(Path(path)) if os.path.isfile(file)})  # noqa: PTH113


@contextmanager
def open_dataset(path: str | Path, settings: Reference | SpotFiles) -> Iterator[Dataset]:
    """Open the counts at `path`, as cells or as spots."""
    from spotatlas.inputs.platforms.h5ad import holds_anndata

    path = Path(path)
    with reading(path, "a file of counts"):
        if in_memory(path) is None and not path.exists():
            raise not_found(path)
        platform = H5AD if holds_anndata(path) else platform_of(path)
    with ExitStack() as stack:
        yield import_module(f"{__package__}.{platform.reader}").read(path, settings, stack)

"""An AnnData that `write_zarr` saved."""

from contextlib import ExitStack
from pathlib import Path

import zarr

from spotatlas.core.reading import reading, require
from spotatlas.inputs.platforms.anndata_tree import AnnDataTree
from spotatlas.inputs.platforms.dataset import Dataset, FileSettings


def read(path: Path, settings: FileSettings, stack: ExitStack) -> Dataset:
    return AnnDataTree(path, settings, open_tree(path))


def open_tree(path: Path) -> zarr.Group:
    with reading(path, "an AnnData in a .zarr store"):
        root = zarr.open_group(path, mode="r", use_consolidated=False)
        require("obs" in root and "var" in root, "it has no obs and var")
    return root

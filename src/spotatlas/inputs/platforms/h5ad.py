"""An .h5ad file. Its parts are read one at a time, since anndata's backed mode loads every layer."""

import warnings
from contextlib import ExitStack
from pathlib import Path

import h5py

from spotatlas.core.errors import UserError
from spotatlas.core.reading import reading
from spotatlas.inputs.platforms.anndata_tree import AnnDataTree
from spotatlas.inputs.platforms.dataset import Dataset, FileSettings
from spotatlas.inputs.platforms.in_memory import as_tree


def read(path: Path, settings: FileSettings, stack: ExitStack) -> Dataset:
    if path.suffix.lower() == ".gz":
        raise UserError(f"{path} is compressed with gzip. Unpack it with gunzip, and give the .h5ad file.")
    with reading(path, "an .h5ad file"):
        root = stack.enter_context(h5py.File(path, "r", rdcc_nbytes=0))  # a cache of chunks would only add a copy
        if "obs" not in root or "var" not in root:
            raise UserError(f"{path} is not an .h5ad file: it has no obs and var. Save it with anndata.")
        if isinstance(root["obs"], h5py.Dataset):  # as anndata wrote it before 0.7
            from anndata import read_h5ad  # slow to import

            with warnings.catch_warnings(action="ignore"):
                root = as_tree(read_h5ad(path))
    return AnnDataTree(path, settings, root)


def holds_anndata(path: Path) -> bool:
    """Whatever its name: an .h5 file may as well be a 10x matrix."""
    if not path.is_file() or not h5py.is_hdf5(path):
        return False
    with h5py.File(path, "r") as root:
        return "obs" in root and "mod" not in root  # MuData has an obs too

"""Formats that are not read. Each is named, with the way to one that is."""

from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path
from typing import NoReturn

from spotatlas.core.errors import UserError

_IN_R = "Load it in R, save the object with saveRDS, and give the .rds file."
_IN_PYTHON = "Load it with {}, save the counts with write_h5ad, and give the .h5ad file."
_AS_STORE = "Read its folder with spatialdata_io.{}, save that with .write('section.zarr'), and give that store."
_FORMATS = [
    (("*.rda", "*.rdata", "*.robj"), "a workspace of R", _IN_R),
    (("*.qs", "*.qs2", "*.h5seurat"), "an R object that saveRDS did not write", _IN_R),
    (("*.loom",), "a loom file", _IN_PYTHON.format("anndata.io.read_loom")),
    (("*.h5mu",), "a MuData file", _IN_PYTHON.format("mudata.read_h5ad(path, mod='rna')")),
    (("*.cloupe",), "a file of Loupe Browser", "Give the folder of the run that it came from."),
    (("*.tar", "*.tgz", "*.zip"), "an archive", "Unpack it, and give what it holds."),
    (("*.gef", "*.gem"), "Stereo-seq's output", _AS_STORE.format("stereoseq")),
    (("experiment.xenium",), "Xenium's output", _AS_STORE.format("xenium")),
    (("*exprmat_file.csv",), "CosMx's output", _AS_STORE.format("cosmx")),
    (("*cell_by_gene.csv",), "MERSCOPE's output", _AS_STORE.format("merscope")),
    (("*.csv", "*.tsv", "*.txt", "*.xlsx"), "a table", _IN_PYTHON.format("scanpy")),
]
_READ = "Give a Space Ranger or Cell Ranger folder, its matrix, an .h5ad or .rds file, or a .zarr store."


def read(path: Path, settings: object, stack: ExitStack) -> NoReturn:
    name = path.name.lower().removesuffix(".gz")
    for patterns, kind, cure in _FORMATS:
        if any(fnmatch(name, pattern) for pattern in patterns):
            raise UserError(f"{path} is {kind}, which counts are not read from. {cure}")
    raise UserError(f"{path} is not a kind of file that counts are read from. {_READ}")


def refuse_other_instruments(folder: Path) -> None:
    """Their folders hold matrices too, but no positions of Space Ranger's."""
    names = [file.name.lower().removesuffix(".gz") for file in folder.glob("*")]
    for patterns, kind, cure in _FORMATS:
        if "spatialdata_io" in cure and any(fnmatch(name, pattern) for name in names for pattern in patterns):
            raise UserError(f"{folder} is {kind}, which is read as a SpatialData store. {cure}")

"""Build the tutorial's two files from their authors' repositories. tutorial.sha256 pins each source."""

import hashlib
from http.client import HTTPException
from importlib import resources
from pathlib import Path
from urllib.request import urlopen

import anndata as ad
import numpy as np
import pandas as pd
import rdata
from scipy import sparse

from spotatlas.core.errors import UserError
from spotatlas.core.files import atomic
from spotatlas.inputs.r_objects.values import RValue

GITHUB = "https://raw.githubusercontent.com"
_TIMEOUT_SECONDS = 60


def write_tutorial_data(folder: Path) -> None:
    """Write spatial.h5ad and reference.h5ad. The sources stay in `downloads`, so they are fetched once."""
    downloads = folder / "downloads"
    for line in resources.files("spotatlas.cli").joinpath("tutorial.sha256").read_text().splitlines():
        checksum, source = line.split()
        download(f"{GITHUB}/{source}", checksum, downloads / Path(source).name)
    names = sorted(path.name.removesuffix(".tsv.gz") for path in downloads.glob("[A-H][12].tsv.gz"))
    spatial = ad.concat({name: _section(downloads, name) for name in names}, label="section", index_unique="_")
    for name, data in (("spatial", spatial), ("reference", _reference(downloads / "single_cell_data_2.RData"))):
        with atomic(folder / f"{name}.h5ad") as partial:
            data.write_h5ad(partial)


def download(url: str, checksum: str, path: Path) -> None:
    """Unless the right file is there already."""
    if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == checksum:
        return
    cure = "Run this again where GitHub can be reached, such as on a login node, and copy the folder from there."
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            content = response.read()
    except (OSError, HTTPException) as error:
        raise UserError(f"{url} could not be downloaded ({error}). {cure}") from None
    if hashlib.sha256(content).hexdigest() != checksum:
        raise UserError(f"{url} gave another file than the tutorial's: its checksum differs. {cure}")
    with atomic(path) as partial:
        partial.write_bytes(content)


def _section(downloads: Path, name: str) -> ad.AnnData:
    """Its labelled spots. The counts name a spot by its place in the array, which the labels give as measured."""
    counts = pd.read_csv(downloads / f"{name}.tsv.gz", sep="\t", index_col=0)
    spots = pd.read_csv(downloads / f"{name}_labeled_coordinates.tsv", sep="\t").dropna(subset=["x", "y", "label"])
    spots.index = pd.Index([f"{round(x)}x{round(y)}" for x, y in zip(spots["x"], spots["y"], strict=True)])
    spots = spots[spots.index.isin(counts.index) & ~spots.index.duplicated(keep=False)]
    return ad.AnnData(
        sparse.csr_matrix(counts.loc[spots.index].to_numpy(np.int32)),
        obs=pd.DataFrame({"patient": name[0], "pathologist": spots["label"]}),
        var=pd.DataFrame(index=counts.columns),
        obsm={"spatial": spots[["pixel_x", "pixel_y"]].to_numpy()},
    )


def _reference(path: Path) -> ad.AnnData:
    """The file holds one SingleCellExperiment."""
    experiment = RValue(rdata.parser.parse_file(path).object.value[0])
    counts, cells = experiment["assays"]["data"]["listData"].entries()["counts"], experiment["colData"].frame()
    genes, barcodes = experiment["rowRanges"]["partitioning"]["NAMES"].texts(), cells.index
    values, columns, pointers = (counts[slot].numbers().astype(np.int32) for slot in ("x", "i", "p"))
    return ad.AnnData(
        sparse.csr_matrix((values, columns, pointers), (len(barcodes), len(genes))),
        obs=pd.DataFrame({"cell_type": cells["celltype_major"].to_numpy()}, index=barcodes),
        var=pd.DataFrame(index=genes),
    )

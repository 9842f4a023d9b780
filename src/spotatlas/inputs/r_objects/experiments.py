"""Where Seurat and Bioconductor keep the counts, and the tables of cells and genes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.config import Reference, SpotFiles
from spotatlas.core.errors import UserError
from spotatlas.core.messages import listing
from spotatlas.core.reading import reading, require
from spotatlas.inputs.matrices.columns import as_text, genes_in
from spotatlas.inputs.matrices.tiles import CountSlot, Layer, Matrix
from spotatlas.inputs.r_objects.r_matrices import JoinedLayers, RMatrix, shape_of
from spotatlas.inputs.r_objects.values import EXPORT, KIND, RValue

_NOT_RAW_RNA = ("sct", "integrated", "adt", "hto", "atac", "peaks", "protein", "sketch", "spliced", "unspliced")
Experiment = tuple[pd.DataFrame, CountSlot, list[str]]
"""A table by barcode, with a row for each row of the counts; those counts; and warnings."""


def read_experiment(path: Path, root: RValue, settings: Reference | SpotFiles) -> Experiment:
    """Of the assay that `settings.layer` names, or else the usual one."""
    with reading(path, KIND, EXPORT):
        if root.kind == "seurat":
            raise UserError(
                f"{path} is an object of Seurat 2. Update it in R: "
                'saveRDS(Seurat::UpdateSeuratObject(readRDS("old.rds")), "updated.rds")'
            )
        if root["meta.data"] and root["assays"]:
            return _seurat(path, root, settings)
        if root["colData"] and root["assays"]:
            return _single_cell_experiment(path, root, settings)
        if all(shape_of(root)):
            counts = _slot(path, "the matrix", RMatrix(path, root), root.dimnames(0), pd.DataFrame())
            return _named(pd.DataFrame(), root.dimnames(1), counts), counts, []
    held = "a list" if root.items() and not root.kind else f"an object of the class '{root.kind or 'unknown'}'"
    raise UserError(f"{path} holds {held}, not one Seurat object or SingleCellExperiment. {EXPORT}")


def _choose(path: Path, names: list[str], wanted: str | None, usual: list[str], heading: str) -> str:
    if wanted is None:
        by_lower_case = {name.lower(): name for name in names}
        others = [name for name in names if name.lower() not in _NOT_RAW_RNA] or names
        found = [by_lower_case[name.lower()] for name in usual if name.lower() in by_lower_case]
        if found or len(others) == 1:
            return (found or others)[0]
    elif wanted in names:
        return wanted
    missing = "" if wanted is None else f", and none named '{wanted}'"
    raise UserError(
        f"{path} has the assays {listing(names, most=20)}{missing}. Set {heading}.layer to the one with raw counts."
    )


def _seurat(path: Path, root: RValue, settings: Reference | SpotFiles) -> Experiment:
    assays, usual = root["assays"].entries(), ["RNA", "originalexp"]
    require(assays, "it has no assay")
    if isinstance(settings, SpotFiles):
        bins = [f"Spatial.{settings.hd_bin_um:03d}um"] if settings.hd_bin_um else []
        usual = [*["Spatial.Polygons"] * settings.segmented, *bins, "Spatial"]
    name = _choose(path, list(assays), "RNA" if settings.layer == "counts" else settings.layer, usual, settings.heading)
    assay, where = assays[name], f"the assay '{name}'"
    if assay["layers"]:
        counts, barcodes = _layers(path, assay, where)
    else:
        # Converters often leave the counts in `data`. The scan of the values tells whether they are counts.
        stored = assay["counts"] if all(shape_of(assay["counts"])) else assay["data"]
        counts = _slot(path, where, RMatrix(path, stored), stored.dimnames(0), assay["meta.features"].frame())
        barcodes = stored.dimnames(1)

    obs = root["meta.data"].frame()
    if len(obs) and (identities := root["active.ident"].column()) is not None and len(identities) == len(obs):
        cells = root["active.ident"]["names"].texts()
        if "ident" not in obs and cells == list(obs.index):
            obs["ident"] = identities
    if barcodes != list(obs.index):
        require(obs.index.is_unique and pd.Index(barcodes).isin(obs.index).all(), "its meta.data lacks some cells")
        obs = obs.loc[barcodes]
    corrected = (
        f"{path}: {where} holds counts that SCTransform has corrected for depth, which blurs how much RNA each type "
        "has. Use the raw counts if you have them."
    )
    is_corrected = assay.kind == "SCTAssay" or name == "SCT"
    return _named(obs, barcodes, counts), counts, [corrected] if is_corrected else []


def _layers(path: Path, assay: RValue, where: str) -> tuple[CountSlot, list[str | None]]:
    """Seurat 5 keeps a layer for each sample until they are joined, and two tables of what each layer holds."""
    stored = assay["layers"].entries()
    of_kind = [[name for name in stored if name.partition(".")[0] == kind] for kind in ("counts", "data")]
    names = of_kind[0] or of_kind[1]
    require(names, f"{where} has no layer of counts")
    cells, genes = (
        pd.DataFrame(table.array() == 1, table.dimnames(0) or None, table.dimnames(1) or None)
        for table in (assay["cells"], assay["features"])
    )
    require(set(names) <= set(cells) & set(genes), "it does not say which cells and genes its layers hold")
    if "counts" in names and cells["counts"].sum() == cells[names].any(axis="columns").sum():
        names = ["counts"]
    require(cells[names].sum(axis="columns").max() == 1, f"the layers {listing(names)} share cells")
    present, var = genes[names].any(axis="columns").to_numpy(), assay["meta.data"].frame()
    cells, genes = cells[cells[names].any(axis="columns")], genes[present]

    parts = [(RMatrix(path, stored[name]), np.flatnonzero(cells[name]), np.flatnonzero(genes[name])) for name in names]
    require(all(part.shape == (len(rows), len(own)) for part, rows, own in parts), "a layer does not fit its names")
    joined = JoinedLayers((len(cells), len(genes)), parts)
    counts = _slot(path, where, joined, list(genes.index), var[present] if len(var) == len(present) else pd.DataFrame())
    layers = [Layer(name, cells[name].to_numpy(), genes[name].to_numpy()) for name in names]
    return replace(counts, layers=layers if len(layers) > 1 else []), list(cells.index)


def _single_cell_experiment(path: Path, root: RValue, settings: Reference | SpotFiles) -> Experiment:
    # Before Bioconductor 3.10, the assays lay in an environment.
    assays = (root["assays"]["data"] or root["assays"][".xData"].entry(".->data"))["listData"].entries()
    require(assays, "it has no named assay")
    name = _choose(path, list(assays), settings.layer, ["counts", "raw", "umi", "X"], settings.heading)
    stored, ranges = assays[name], root["rowRanges"]
    names = (root["NAMES"] or ranges["partitioning"]["NAMES"] or ranges["ranges"]["NAMES"]).texts()
    var = (ranges or root)["elementMetadata"].frame()
    counts = _slot(path, f"the assay '{name}'", RMatrix(path, stored), names or stored.dimnames(0), var)
    obs = root["colData"].frame()
    barcodes = root["colData"]["rownames"].texts() or stored.dimnames(1) or list(obs.get("Barcode", []))
    return _named(obs, barcodes, counts), counts, []


def _slot(path: Path, where: str, matrix: Matrix, names: list[str | None], var: pd.DataFrame) -> CountSlot:
    n_cells, n_genes = matrix.shape
    require(n_cells and n_genes, f"{where} is empty")
    require(len(names) == n_genes or len(var) == n_genes, "its genes have no names")
    var = var if len(var) == n_genes else pd.DataFrame(index=range(n_genes))
    return CountSlot.checked(path, where, matrix, genes_in(var.set_axis(_labels(names, n_genes))))


def _named(obs: pd.DataFrame, barcodes: list[str | None], counts: CountSlot) -> pd.DataFrame:
    n_cells = counts.matrix.shape[0]
    require(len(obs) in (0, n_cells) and len(barcodes) in (0, n_cells), "its table of cells does not fit its counts")
    return (obs if len(obs) else pd.DataFrame(index=range(n_cells))).set_axis(_labels(barcodes, n_cells))


def _labels(names: list[str | None], length: int) -> np.ndarray:
    return as_text(pd.Series(names if len(names) == length else np.arange(1, length + 1), dtype=object)).to_numpy()

"""The matrices of Space Ranger and Cell Ranger. scanpy's readers load a whole matrix, and know few of the layouts."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.core.errors import UserError
from spotatlas.core.reading import reading, require, unpacked
from spotatlas.inputs.genes.names import gene_table
from spotatlas.inputs.matrices.columns import decoded
from spotatlas.inputs.matrices.tiles import TILE_ENTRIES, CountSlot, Matrix, SparseMatrix, Tile
from spotatlas.inputs.platforms.spaceranger_files import Layout, is_mtx, per_probe_message

_RNA = "Gene Expression"


def open_tenx(layout: Layout, stack: ExitStack) -> tuple[CountSlot, np.ndarray]:
    """The counts and the barcodes. An .mtx file needs its two lists, and an .h5 file holds them."""
    file = layout.matrix
    matrix, names, table = _read_mtx(file, layout.barcodes, layout.features) if is_mtx(file) else _read_h5(file, stack)
    table = table[table["type"] == _RNA]
    genes = gene_table(table["name"], table["id"]).set_axis(table.index)
    return CountSlot.checked(file, "the matrix", matrix, genes), names


def aggregated_libraries(file: Path) -> list[str]:
    """In the order of their barcodes' suffixes, if the matrix records it."""
    if file.suffix.lower() != ".h5":
        return []
    with reading(file, "a Space Ranger matrix"), h5py.File(file, "r") as root:
        return decoded(np.ravel(root.attrs.get("library_ids", []))).tolist()


def _read_h5(path: Path, stack: ExitStack) -> tuple[Matrix, np.ndarray, pd.DataFrame]:
    with reading(path, "a Space Ranger or Cell Ranger matrix"):
        copy = None
        if path.suffix.lower() == ".gz":
            copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 - the stack closes it
            with unpacked(path) as stream:
                shutil.copyfileobj(stream, copy)
        root = stack.enter_context(h5py.File(copy or path, "r"))
        groups = [node for node in root.values() if isinstance(node, h5py.Group) and {"barcodes", "indptr"} <= {*node}]
        if not groups:
            raise UserError(f"{path} holds no 10x count matrix. Give filtered_feature_bc_matrix.h5.")
        if len(groups) > 1:
            raise UserError(
                f"{path} holds a matrix for each of several genomes, as single-cell runs of Cell Ranger 2 did, and has "
                "no positions. Give a Space Ranger run as a section, or one genome's MTX folder as the reference."
            )
        group = groups[0]
        if "features/probe_region" in group or "features/filtered_probes" in group:
            raise UserError(per_probe_message(path))
        if "features" in group:
            keys = {"id": "features/id", "name": "features/name", "type": "features/feature_type"}
        else:
            keys = {"id": "genes", "name": "gene_names"}
        columns, barcodes = {name: _names(group[key]) for name, key in keys.items()}, _names(group["barcodes"])
        shapes = {(len(column), len(barcodes)) for column in columns.values()}
        require(shapes == {tuple(np.ravel(group["shape"][:]))}, "its shape does not fit its genes and barcodes")
        features = pd.DataFrame({"type": _RNA} | columns)
        return SparseMatrix(path, group, (len(barcodes), len(features))), barcodes, features


def _names(node: h5py.HLObject) -> np.ndarray:
    require(isinstance(node, h5py.Dataset) and node.ndim == 1 and node.dtype.kind in "SO", f"{node.name} is no list")
    return decoded(node[:])


@dataclass(frozen=True)
class _MatrixMarket:
    """Genes in rows and barcodes in columns, as text. SciPy's reader cannot take it in pieces."""

    file: Path
    shape: tuple[int, int]
    n_entries: int
    header_lines: int

    def tiles(self) -> Iterator[Tile]:
        n_read = 0
        with reading(self.file, "a Matrix Market file"), unpacked(self.file) as stream:
            for piece in pd.read_csv(
                stream,
                sep=r"\s+",
                names=["gene", "spot", "count"],
                dtype={"gene": np.int32, "spot": np.int32, "count": np.float64},
                skiprows=self.header_lines,
                na_filter=False,
                chunksize=TILE_ENTRIES,
            ):
                n_read += len(piece)
                inside = piece["spot"].between(1, self.shape[0]) & piece["gene"].between(1, self.shape[1])
                require(inside.all(), "an entry lies outside the matrix")
                yield Tile(0, sparse.csr_matrix((piece["count"], (piece["spot"] - 1, piece["gene"] - 1)), self.shape))
            require(n_read == self.n_entries, f"it has {n_read:,} entries, and its header says {self.n_entries:,}")


def _read_mtx(file: Path, barcodes: Path | None, features: Path | None) -> tuple[Matrix, np.ndarray, pd.DataFrame]:
    if barcodes is None or features is None:
        missing = "barcodes.tsv" if barcodes is None else "features.tsv"
        raise UserError(f"{file}: its {missing} is missing. Put it in the same folder, with the same prefix.")
    names, listed = _read_list(barcodes)[0].to_numpy(), _read_list(features)
    table = pd.DataFrame({"id": listed[0], "name": listed.get(1, listed[0]), "type": listed.get(2, _RNA)})
    with reading(file, "a Matrix Market file"), unpacked(file) as stream:
        banner, header_lines = stream.readline().lower(), 2
        while (line := stream.readline()).startswith(b"%"):
            header_lines += 1
        sizes = line.split()
        require(len(sizes) == 3 and all(size.isdigit() for size in sizes), "its header does not give its size")
        n_genes, n_spots, n_entries = map(int, sizes)
        require(not n_entries or b"general" in banner, "its first line does not say that it lists every entry")
    if (n_genes, n_spots) != (len(table), len(names)):
        raise UserError(
            f"{file} has {n_genes:,} genes x {n_spots:,} barcodes, but {features.name} has {len(table):,} lines and "
            f"{barcodes.name} has {len(names):,}. Use all three files of one run, as they were written."
        )
    return _MatrixMarket(file, (n_spots, n_genes), n_entries, header_lines), names, table


def _read_list(path: Path) -> pd.DataFrame:
    with reading(path, "a list of barcodes or features"):
        return pd.read_csv(path, sep="\t", header=None, dtype=str, na_filter=False, encoding="utf-8-sig")

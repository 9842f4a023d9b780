"""A section from Space Ranger's files. scanpy's readers load a whole matrix, and know few of the layouts."""

import gzip
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

import h5py
import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.config.limits import MAX_GENES
from spotatlas.core.errors import UserError
from spotatlas.core.messages import counted, listing
from spotatlas.core.reading import reading
from spotatlas.inputs.genes.names import gene_table
from spotatlas.inputs.matrices.h5ad import decoded
from spotatlas.inputs.matrices.tiles import TILE_ENTRIES, Matrix, SparseMatrix, Tile
from spotatlas.inputs.sections.images import image_from_file, scale_factor
from spotatlas.inputs.sections.run_files import Layout, is_mtx, per_probe_message
from spotatlas.inputs.sections.source import RawSection, Source

_POSITION_COLUMNS = ["barcode", "in_tissue", "array_row", "array_col", "pxl_row_in_fullres", "pxl_col_in_fullres"]
_RNA = "Gene Expression"


@contextmanager
def open_run(layout: Layout, *, name: str, assay: str) -> Iterator[Source]:
    with ExitStack() as stack:
        matrix, barcodes, features = _read_mtx(layout) if is_mtx(layout.matrix) else _read_h5(layout.matrix, stack)
        features = features[features["type"] == _RNA]
        if features.empty:
            raise UserError(f"{layout.matrix} has no features of the type '{_RNA}'. Give the RNA counts.")
        if len(features) > MAX_GENES:
            raise UserError(
                f"{layout.matrix} has {len(features):,} genes, and the limit is {MAX_GENES:,}. Give Space Ranger's "
                "filtered_feature_bc_matrix."
            )
        if layout.positions is None:
            raise UserError(
                f"{layout.matrix} has no positions: there is no tissue_positions file for it, beside it or in "
                "spatial/. Put the run's spatial folder there, unpacked. Single-cell data go in reference.path."
            )
        warnings: list[str] = []
        spots = _read_positions(layout.positions).reindex(barcodes).rename_axis("barcode").reset_index()
        outside = spots["in_tissue"] == 0
        if not layout.is_filtered:
            spots = spots[~outside]
        elif outside.any():
            warnings.append(
                f"Section '{name}': {layout.positions} puts {counted(outside.sum(), 'spot')} of the filtered matrix "
                "outside the tissue. They are kept; check that both files come from the same run."
            )
        table = spots.rename(columns={"pxl_col_in_fullres": "x", "pxl_row_in_fullres": "y"})
        grid = spots[["array_row", "array_col"]].fillna(-1).astype(np.int64)
        section = RawSection(name, assay, table[["barcode", "x", "y"]], grid)
        _add_image(section, layout, warnings)
        genes = gene_table(features["name"], features["id"]).set_axis(features.index)
        yield Source(layout.matrix, "the matrix", matrix, genes, layout.positions, [section], warnings)


def _open(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


def _read_h5(path: Path, stack: ExitStack) -> tuple[Matrix, np.ndarray, pd.DataFrame]:
    with reading(path, "a Space Ranger matrix"):
        if path.suffix.lower() == ".gz":
            unpacked = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 - the stack closes it
            with _open(path) as packed:
                shutil.copyfileobj(packed, unpacked)
            root = stack.enter_context(h5py.File(unpacked, "r"))
        else:
            root = stack.enter_context(h5py.File(path, "r"))
        groups = [node for node in root.values() if isinstance(node, h5py.Group) and {"barcodes", "indptr"} <= {*node}]
        if not groups:
            raise UserError(f"{path} holds no Space Ranger count matrix. Give filtered_feature_bc_matrix.h5.")
        if len(groups) > 1:
            raise UserError(
                f"{path} holds a matrix for each of several genomes, as single-cell runs of Cell Ranger 2 did, and has "
                "no positions. Give a Space Ranger run."
            )
        group = groups[0]
        if "features/probe_region" in group or "features/filtered_probes" in group:
            raise UserError(per_probe_message(path))
        if "features" in group:
            keys = {"id": "features/id", "name": "features/name", "type": "features/feature_type"}
        else:
            keys = {"id": "genes", "name": "gene_names"}
        features = pd.DataFrame({"type": _RNA} | {column: decoded(group[key][:]) for column, key in keys.items()})
        barcodes = decoded(group["barcodes"][:])
        if tuple(group["shape"][:]) != (len(features), len(barcodes)):
            raise ValueError("its shape does not fit its genes and barcodes")
        return SparseMatrix(path, group, (len(barcodes), len(features))), barcodes, features


@dataclass(frozen=True)
class _MatrixMarket:
    """Genes in rows and barcodes in columns, as text. SciPy's reader cannot take it in pieces."""

    file: Path
    shape: tuple[int, int]
    n_entries: int
    header_lines: int

    def tiles(self) -> Iterator[Tile]:
        n_read = 0
        with reading(self.file, "a Matrix Market file"), _open(self.file) as stream:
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
                yield Tile(0, sparse.csr_matrix((piece["count"], (piece["spot"] - 1, piece["gene"] - 1)), self.shape))
            if n_read != self.n_entries:
                raise ValueError(f"it has {n_read:,} entries, and its header says {self.n_entries:,}")


def _read_mtx(layout: Layout) -> tuple[Matrix, np.ndarray, pd.DataFrame]:
    if layout.barcodes is None or layout.features is None:
        missing = "barcodes.tsv" if layout.barcodes is None else "features.tsv"
        raise UserError(f"{layout.matrix}: its {missing} is missing. Put it in the same folder, with the same prefix.")
    barcodes = _read_list(layout.barcodes)[0].to_numpy()
    listed = _read_list(layout.features)
    features = pd.DataFrame({"id": listed[0], "name": listed.get(1, listed[0]), "type": listed.get(2, _RNA)})
    with reading(layout.matrix, "a Matrix Market file"), _open(layout.matrix) as stream:
        banner, header_lines = stream.readline().lower(), 2
        while (line := stream.readline()).startswith(b"%"):
            header_lines += 1
        n_genes, n_spots, n_entries = map(int, line.split())
        if n_entries and b"general" not in banner:
            raise ValueError("its first line does not say that it lists every entry")
    if (n_genes, n_spots) != (len(features), len(barcodes)):
        raise UserError(
            f"{layout.matrix} has {n_genes:,} genes x {n_spots:,} barcodes, but {layout.features.name} has "
            f"{len(features):,} lines and {layout.barcodes.name} has {len(barcodes):,}. Use all three files of one "
            "run, as Space Ranger wrote them."
        )
    return _MatrixMarket(layout.matrix, (n_spots, n_genes), n_entries, header_lines), barcodes, features


def _read_list(path: Path) -> pd.DataFrame:
    with reading(path, "a list of barcodes or features"):
        return pd.read_csv(path, sep="\t", header=None, dtype=str, na_filter=False, encoding="utf-8-sig")


def _read_positions(path: Path) -> pd.DataFrame:
    """Space Ranger's five columns of numbers, indexed by barcode."""
    with reading(path, "a Space Ranger positions file"):
        if ".parquet" in path.name.lower():
            with _open(path) as stream:
                table = pd.read_parquet(stream, columns=_POSITION_COLUMNS)
        else:
            table = pd.read_csv(path, header=None, dtype=str, na_filter=False, encoding="utf-8-sig")
            first = table.iloc[0].str.strip().str.lower()
            if set(_POSITION_COLUMNS) <= set(first):
                table = table.set_axis(first, axis="columns")[_POSITION_COLUMNS]
            if table.shape[1] != len(_POSITION_COLUMNS):
                raise ValueError(f"it needs the comma-separated columns {', '.join(_POSITION_COLUMNS)}")
            has_header = pd.to_numeric(first, errors="coerce").isna().all()
            table = table.set_axis(_POSITION_COLUMNS, axis="columns").iloc[int(has_header) :]
        table = table.set_index("barcode").apply(pd.to_numeric).astype(float)
    if table.index.has_duplicates:
        raise UserError(
            f"{path} lists a barcode more than once ({listing(table.index[table.index.duplicated()])}). Use the "
            "positions file of this one section."
        )
    return table


def _add_image(section: RawSection, layout: Layout, warnings: list[str]) -> None:
    factors = {}
    if layout.scale_factors:
        with reading(layout.scale_factors, "a JSON file of scale factors"), _open(layout.scale_factors) as stream:
            factors = json.load(stream)
    section.spot_diameter = scale_factor(factors, "spot_diameter_fullres")
    for size, path in (("lowres", layout.lowres_image), ("hires", layout.hires_image)):
        if path and (scale := scale_factor(factors, f"tissue_{size}_scalef")):
            with reading(path, "an image"), _open(path) as stream:
                section.image = image_from_file(path, stream, scale)
            return
    if path := layout.lowres_image or layout.hires_image:
        warnings.append(
            f"Section '{section.name}': {path} is not shown, since no scalefactors_json.json gives its scale."
        )

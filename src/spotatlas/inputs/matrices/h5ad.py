"""Read the parts of an .h5ad file one at a time.

anndata's backed mode loads every layer into memory, and it refuses some files that Seurat's converters write.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from spotatlas.config.limits import MAX_GENES
from spotatlas.core.errors import UserError
from spotatlas.core.messages import listing
from spotatlas.core.reading import reading, require
from spotatlas.inputs.matrices.columns import genes_in
from spotatlas.inputs.matrices.count_scan import LARGEST_LOGARITHM, are_counts, cure, describe
from spotatlas.inputs.matrices.h5ad_tables import attribute, read_frame
from spotatlas.inputs.matrices.tiles import CountSlot, DenseMatrix, Matrix, SparseMatrix

_KIND = "an .h5ad file"
_VELOCITY_LAYERS = ("spliced", "unspliced", "ambiguous")


class H5ad:
    def __init__(self, path: Path, root: h5py.File) -> None:
        self.path = path
        self.root = root

    def frame(self, key: str) -> pd.DataFrame:
        """The table at `key`, such as `obs`, without the columns that are not plain lists of values."""
        with reading(self.path, _KIND):
            return read_frame(self.root, key)

    def counts(self, layer: str | None, *, n_rows: int, settings: str, round_counts: bool) -> CountSlot:
        """The slot named `layer`, or else the one that holds counts. `settings` is the heading in config.yaml."""
        with reading(self.path, _KIND):
            slots = self._slots()
        if not slots:
            raise UserError(f"{self.path} holds no matrix, or one with no rows or no genes. Save it with its counts.")
        if (widest := max(matrix.shape[1] for matrix in slots.values())) > MAX_GENES:
            raise UserError(
                f"{self.path} has {widest:,} genes, and the limit is {MAX_GENES:,}. Save it with genes in columns, "
                "and no peaks or other features."
            )
        slot = self._named(slots, layer, settings) if layer else self._holding_counts(slots, settings, round_counts)
        var = self.frame(next((key for key in ("raw/var", "raw.var") if slot == "raw" and key in self.root), "var"))
        if slots[slot].shape != (n_rows, len(var)):
            raise UserError(
                f"{self.path}: {slot} is {' x '.join(map(str, slots[slot].shape))}, but the file names {n_rows} rows "
                f"and {len(var)} genes. Export it again."
            )
        genes = genes_in(var)
        if genes.empty:
            raise UserError(f"{self.path} has no features of the type 'Gene Expression'. Give the RNA counts.")
        return CountSlot(slot, slots[slot], genes)

    def _slots(self) -> dict[str, SparseMatrix | DenseMatrix]:
        layers = self.root.get("layers", {})
        require(isinstance(layers, h5py.Group | dict), "its layers are not a group")
        nodes = {f"layers['{name}']": node for name, node in layers.items()}
        nodes |= {"X": self.root.get("X"), "raw": self.root.get("raw/X", self.root.get("raw.X"))}
        slots: dict[str, SparseMatrix | DenseMatrix] = {}
        for name, node in nodes.items():
            if isinstance(node, h5py.Dataset) and node.ndim == 2 and node.dtype.kind in "iuf":
                slots[name] = DenseMatrix(self.path, node)
            elif isinstance(node, h5py.Group) and "indptr" in node:
                require(isinstance(node["data"], h5py.Dataset), f"{name} has no values")
                if node["data"].dtype.kind not in "iuf":
                    continue
                shape, kind = (
                    attribute(node, "shape", "h5sparse_shape"),
                    attribute(node, "encoding-type", "h5sparse_format"),
                )
                has_shape = len(shape) == 2 and all(isinstance(size, int | float) and size >= 0 for size in shape)
                require(has_shape and kind, f"{name} does not give its shape and its kind")
                slots[name] = SparseMatrix(
                    self.path, node, (int(shape[0]), int(shape[1])), str(kind[0]).startswith("csc")
                )
        return {name: matrix for name, matrix in slots.items() if all(matrix.shape)}

    def _named(self, slots: dict[str, Any], layer: str, settings: str) -> str:
        for slot in (f"layers['{layer}']", layer, {"x": "X", ".raw": "raw", "raw.x": "raw"}.get(layer.lower())):
            if slot in slots:
                return slot
        raise UserError(
            f"{self.path} has no slot '{layer}'. Set {settings}.layer to one of {listing(map(_setting, slots))}, or "
            "to null."
        )

    def _holding_counts(self, slots: dict[str, SparseMatrix | DenseMatrix], settings: str, round_counts: bool) -> str:
        samples = {slot: matrix.sample() for slot, matrix in slots.items() if _setting(slot) not in _VELOCITY_LAYERS}
        # The full pass judges NaN, which may stand for genes that were not measured.
        samples = {slot: values[~np.isnan(values)] for slot, values in samples.items() if not np.isnan(values).all()}
        if not samples:
            return "X" if "X" in slots else next(iter(slots))
        wrong = {slot: values[~are_counts(values)] for slot, values in samples.items()}
        found = [slot for slot in samples if not len(wrong[slot])]
        if not found and round_counts:
            found = [slot for slot, values in samples.items() if values.min() > 0 and values.max() >= LARGEST_LOGARITHM]
        if not found:
            # Partly counts: the full pass will say which batches or sections are not.
            if partly := [slot for slot in samples if len(wrong[slot]) < 0.9 * len(samples[slot])]:
                return partly[0]
            holdings = "; ".join(f"{slot} holds {describe(values)}" for slot, values in wrong.items())
            offer = not round_counts and any(values.min() > 0 for values in wrong.values())
            raise UserError(f"{self.path}: no slot holds counts. {holdings}. {cure(settings, offer_rounding=offer)}")

        first, *others = found
        for other in others:
            if slots[first].shape != slots[other].shape or not (
                np.array_equal(samples[first], samples[other])
                or np.array_equal(_margins(slots[first]), _margins(slots[other]))
            ):
                raise UserError(
                    f"{self.path}: {first} and {other} both look like counts, but they differ. Set {settings}.layer "
                    f"to the one with the raw counts: {listing(map(_setting, found))}."
                )
        return first


@contextmanager
def open_h5ad(path: str | Path) -> Iterator[H5ad]:
    path = Path(path)
    if path.suffix.lower() == ".gz":
        raise UserError(f"{path} is compressed with gzip. Unpack it with gunzip, and give the .h5ad file.")
    if path.suffix.lower() in (".loom", ".csv", ".tsv", ".txt"):
        raise UserError(f"{path} is not a format that counts are read from. Load it with scanpy, and save it as .h5ad.")
    with reading(path, _KIND):
        root = h5py.File(path, "r")
    with root:
        with reading(path, _KIND):
            if "obs" not in root or "var" not in root:
                raise UserError(f"{path} is not an .h5ad file: it has no obs and var. Save it with anndata.")
        yield H5ad(path, root)


def holds_anndata(path: Path) -> bool:
    """For a file named .h5, which may as well be a 10x matrix."""
    if path.suffix.lower() != ".h5":
        return False
    with reading(path, "an HDF5 file"), h5py.File(path, "r") as root:
        return "obs" in root


def _setting(slot: str) -> str:
    return slot.removeprefix("layers['").removesuffix("']")


def _margins(matrix: Matrix) -> np.ndarray:
    rows, columns = np.zeros(matrix.shape[0]), np.zeros(matrix.shape[1])
    for tile in matrix.tiles():
        rows[tile.rows] += tile.values @ np.ones(len(columns))
        columns += tile.values.T @ np.ones(tile.values.shape[0])
    return np.concatenate([rows, columns])

"""AnnData's layout, in nested groups of HDF5, of Zarr, or of dicts."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spotatlas.core.errors import UserError
from spotatlas.core.messages import listing
from spotatlas.core.reading import reading, require
from spotatlas.inputs.genes.names import shown_names
from spotatlas.inputs.matrices.columns import as_text, decoded, genes_in
from spotatlas.inputs.matrices.slots import choose_slot
from spotatlas.inputs.matrices.tiles import CountSlot, DenseMatrix, SparseMatrix
from spotatlas.inputs.platforms.dataset import Dataset, FileSettings, RawSection, coordinate_columns
from spotatlas.inputs.sections.images import image_from_pixels
from spotatlas.inputs.sections.placement import add_image

_KIND = "as anndata saves it"
_MISSING_IN_R = np.iinfo(np.int32).min
_SLIDE_COLUMNS = ("library_id", "sample", "sample_id", "slide", "batch", "section")


class AnnDataTree(Dataset):
    def __init__(self, path: Path, settings: FileSettings, root: Any, *, unnamed: str | None = None) -> None:
        """`unnamed` is the name of the only section, where neither a column nor an image names it."""
        with reading(path, _KIND):
            super().__init__(path, settings, _frame(root["obs"]))
            self._libraries = {key: node for key, node in _children(root, "uns", "spatial").items() if _is_group(node)}
        self._root, self._unnamed = root, unnamed

    def counts(self) -> CountSlot:
        with reading(self.path, _KIND):
            nodes = {f"layers['{name}']": node for name, node in _children(self._root, "layers").items()}
            nodes |= {"X": self._root.get("X"), "raw": _children(self._root, "raw").get("X")}
            found = {slot: _matrix(self.path, node) for slot, node in nodes.items()}
            slots = {slot: matrix for slot, matrix in found.items() if matrix and all(matrix.shape)}
            slot = choose_slot(self.path, slots, self.settings)
            var = _frame(self._root["raw"]["var"] if slot == "raw" else self._root["var"])
            require(slots[slot].shape == (len(self.obs), len(var)), f"{slot} does not fit its rows and genes")
            genes = genes_in(var)
            if slot == "raw":
                self._note_removed_genes(genes, genes_in(_frame(self._root["var"])))
        return CountSlot.checked(self.path, slot, slots[slot], genes)

    def _note_removed_genes(self, in_raw: pd.DataFrame, in_x: pd.DataFrame) -> None:
        """Genes that were cut on purpose cannot be told from those that were not among the variable ones."""
        known = {*in_x["symbol"], *in_x["id"]} - {""}
        if len(removed := shown_names(in_raw[~in_raw.isin(known).any(axis="columns")])):
            self.warnings.append(
                f"{self.path}: the counts are taken from .raw, with {len(removed):,} genes that X lacks "
                f"({listing(removed, most=6)}). That is right if X has only the variable genes. List in genes.exclude "
                "any that you removed on purpose."
            )

    def positions(self) -> np.ndarray:
        with reading(self.path, _KIND):
            obsm = _children(self._root, "obsm")
            if (key := next((key for key in ("spatial", "X_spatial") if key in obsm), None)) is None:
                return super().positions()
            if _is_group(obsm[key]) or isinstance(obsm[key], pd.DataFrame):
                table = _frame(obsm[key])
                values = table[coordinate_columns(table) or table.columns].to_numpy()
            else:
                values = decoded(np.asarray(obsm[key]))
        if values.ndim != 2 or len(values) != len(self.obs) or values.shape[1] < 2:
            raise UserError(f"{self.path}: obsm['{key}'] has the shape {values.shape}. Give x and y for each spot.")
        return values[:, :2]

    def own_sections(self) -> pd.Series | pd.Categorical | str | None:
        """One section, unless there are signs of several, which fitted as one would share a background and a depth."""
        if len(self._libraries) > 1:
            raise UserError(
                f"{self.path} has the images of several sections ({listing(self._libraries)}). Set section_key to the "
                "obs column that names each spot's section."
            )
        for column in self.obs:
            if column.lower() in _SLIDE_COLUMNS and self.obs[column].nunique() > 1:
                raise UserError(
                    f"{self.path} seems to hold several sections: obs['{column}'] has "
                    f"{listing(self.obs[column].unique())}. Set section_key to '{column}' or, if all spots are of one "
                    "section, put its name in obs['section']."
                )
        return next(iter(self._libraries), self._unnamed)

    def place(self, section: RawSection) -> None:
        """Its entry in uns['spatial'] has its name or an obs value of all its spots, or is the only one."""
        labels = [as_text(section.obs[key]) for key in _SLIDE_COLUMNS[:3] if key in section.obs]
        keys = [section.name, *(values.iloc[0] for values in labels if values.nunique() == 1)]
        if len(self._libraries) == 1 and len(section.spots) + len(section.outside) == len(self.obs):
            keys += self._libraries
        if (library := next((self._libraries[key] for key in keys if key in self._libraries), None)) is None:
            return
        with reading(self.path, _KIND):
            factors = {key: np.asarray(node) for key, node in _children(library, "scalefactors").items()}
            images = {
                size: (name := f"its {size} image in {self.path}", partial(image_from_pixels, name, node))
                for size, node in _children(library, "images").items()
                if size in ("lowres", "hires") and getattr(node, "ndim", 0) >= 2
            }
        self.warnings += add_image(section, images, factors)


def _is_group(node: Any) -> bool:
    return hasattr(node, "keys") and not hasattr(node, "shape")


def _children(node: Any, *keys: str) -> dict[str, Any]:
    """Of the group that the `keys` lead to, if there is one."""
    for key in keys:
        node = node.get(key) if _is_group(node) else None
    return {str(key): node[key] for key in node} if _is_group(node) else {}


def _attribute(node: Any, *names: str) -> list[Any]:
    """The first of these attributes, as a list: R writes single values as arrays of one."""
    return next((decoded(np.ravel(node.attrs[name])).tolist() for name in names if name in node.attrs), [])


def _matrix(path: Path, node: Any) -> SparseMatrix | DenseMatrix | None:
    if hasattr(node, "tocsr"):
        node = node if node.format == "csc" else node.tocsr()
        arrays = {"data": node.data, "indices": node.indices, "indptr": node.indptr}
        return SparseMatrix(path, arrays, node.shape, node.format == "csc") if node.dtype.kind in "iuf" else None
    if not _is_group(node):
        return DenseMatrix(path, node) if getattr(node, "ndim", 0) == 2 and node.dtype.kind in "iuf" else None
    shape, kind = _attribute(node, "shape", "h5sparse_shape"), _attribute(node, "encoding-type", "h5sparse_format")
    has_shape = len(shape) == 2 and all(isinstance(size, int | float) and size >= 0 for size in shape)
    require(has_shape and kind and hasattr(node.get("data"), "dtype"), "a matrix lacks its shape, kind or values")
    matrix = SparseMatrix(path, node, (int(shape[0]), int(shape[1])), str(kind[0]).startswith("csc"))
    return matrix if node["data"].dtype.kind in "iuf" else None


def _frame(node: Any) -> pd.DataFrame:
    """Without the columns that are not plain lists of values."""
    if isinstance(node, pd.DataFrame):
        return node
    require(_is_group(node), "a table is not a group")
    index = (_attribute(node, "_index") or ["_index" if "_index" in node else "index"])[0]
    names = dict.fromkeys([index, *_attribute(node, "column-order"), *node])
    columns = {name: _column(node, name) for name in names if isinstance(name, str) and name in node}
    require(np.ndim(columns.get(index, 0)) == 1, "a table has no names for its rows")
    labels = as_text(pd.Series(columns.pop(index))).to_numpy()
    return pd.DataFrame({name: values for name, values in columns.items() if np.shape(values) == labels.shape}, labels)


def _column(table: Any, name: str) -> Any:
    """anndata would refuse the integer that R's converters write for NA, or take it for a value."""
    node = table[name]
    if f"__categories/{name}" in table:
        codes, levels = _values(node), _values(table[f"__categories/{name}"])
    elif _is_group(node) and "codes" in node and "categories" in node:
        codes, levels = _values(node["codes"]), _values(node["categories"])
    else:
        values = _values(node)
        has_gaps = getattr(values, "dtype", None) == np.int32 and (values == _MISSING_IN_R).any()
        return pd.arrays.IntegerArray(values, values == _MISSING_IN_R) if has_gaps else values
    are_sound = np.ndim(codes) == np.ndim(levels) == 1 and codes.dtype.kind in "iuf" and pd.Index(levels).is_unique
    require(are_sound and not pd.isna(levels).any() and not (codes >= len(levels)).any(), f"{name} has wrong codes")
    return pd.Categorical.from_codes(np.where(codes >= 0, codes, -1).astype(np.int64), np.asarray(levels))


def _values(node: Any) -> Any:
    if not _is_group(node):
        return decoded(node[:]) if node.ndim == 1 and not node.dtype.names else None
    if not isinstance(node.attrs.get("encoding-type"), str):
        return None
    from anndata.io import read_elem  # slow to import, and most files have only arrays and categories

    values = read_elem(node)
    return values if isinstance(values, pd.api.extensions.ExtensionArray) else None

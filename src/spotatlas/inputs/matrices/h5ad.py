"""Read the parts of an .h5ad file one at a time.

anndata's backed mode loads every layer into memory, and it refuses some files that Seurat's converters write.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from spotatlas.config.limits import MAX_GENES
from spotatlas.core.errors import UserError
from spotatlas.core.messages import choices, listing
from spotatlas.core.reading import reading
from spotatlas.inputs.genes.names import ensembl_id, gene_table
from spotatlas.inputs.matrices.count_scan import LARGEST_LOGARITHM, are_counts, cure, describe
from spotatlas.inputs.matrices.tiles import DenseMatrix, Matrix, SparseMatrix

_KIND = "an .h5ad file"
_ID_COLUMNS = ("geneids", "geneid", "ensemblid", "ensemblids", "ensembl", "ensemblgeneid", "featureid", "id")
_SYMBOL_COLUMNS = (
    *("featurename", "genesymbol", "genesymbols", "symbol", "symbols", "genename", "genenames"),
    *("index", "features", "name", "gene"),
)
_VELOCITY_LAYERS = ("spliced", "unspliced", "ambiguous")


def as_text(values: pd.Series) -> pd.Series:
    """Labels as trimmed strings, "" where missing. A whole number has no decimal point, however it was stored."""
    codes, levels = pd.factorize(values)
    names = [str(int(level) if isinstance(level, float) and level.is_integer() else level).strip() for level in levels]
    return pd.Series(np.array([*names, ""], dtype=object)[codes], index=values.index)


def decoded(values: np.ndarray) -> np.ndarray:
    """An array from h5py, with str for bytes and in this machine's byte order."""
    if values.dtype.kind not in "SO":
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    strings = [value.decode("utf-8") if isinstance(value, bytes) else value for value in values.ravel()]
    return np.array(strings, dtype=object).reshape(values.shape)


def _attribute(node: h5py.HLObject, *names: str) -> list[Any]:
    """The first of these attributes, as a list: R writes single values as arrays of one."""
    return next((decoded(np.ravel(node.attrs[name])).tolist() for name in names if name in node.attrs), [])


@dataclass(frozen=True)
class CountSlot:
    slot: str
    matrix: Matrix
    genes: pd.DataFrame
    """`symbol` and `id`, indexed by column of the matrix. Antibodies and other features are left out."""


class H5ad:
    def __init__(self, path: Path, root: h5py.File) -> None:
        self.path = path
        self.root = root

    def frame(self, key: str) -> pd.DataFrame:
        """The table at `key`, such as `obs`, without the columns that are not plain lists of values."""
        with reading(self.path, _KIND):
            node = self.root[key]
            if isinstance(node, h5py.Dataset):  # anndata before 0.7
                records = node[:]
                index = records.dtype.names[0]
                columns = {
                    name: _with_categories(decoded(records[name]), self.root.get(f"uns/{name}_categories"))
                    for name in records.dtype.names
                }
            else:
                index = (_attribute(node, "_index") or ["_index" if "_index" in node else "index"])[0]
                names = dict.fromkeys([index, *_attribute(node, "column-order"), *node])
                columns = {name: _column(node, name) for name in names if name in node}
            labels = as_text(pd.Series(columns.pop(index))).to_numpy()
            plain = {name: values for name, values in columns.items() if np.shape(values) == labels.shape}
            return pd.DataFrame(plain, index=labels)

    def labels(self, obs: pd.DataFrame, column: str, *, setting: str) -> pd.Series:
        if column not in obs:
            raise UserError(
                f"{self.path}: obs has no column '{column}'. {choices(column, obs.columns)} Set {setting} to the "
                "right one."
            )
        return as_text(obs[column])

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
        genes = _genes(var)
        if genes.empty:
            raise UserError(f"{self.path} has no features of the type 'Gene Expression'. Give the RNA counts.")
        return CountSlot(slot, slots[slot], genes)

    def _slots(self) -> dict[str, SparseMatrix | DenseMatrix]:
        nodes = {f"layers['{name}']": node for name, node in self.root.get("layers", {}).items()}
        nodes |= {"X": self.root.get("X"), "raw": self.root.get("raw/X", self.root.get("raw.X"))}
        slots: dict[str, SparseMatrix | DenseMatrix] = {}
        for name, node in nodes.items():
            if isinstance(node, h5py.Dataset) and node.ndim == 2 and node.dtype.kind in "iuf":
                slots[name] = DenseMatrix(self.path, node)
            elif isinstance(node, h5py.Group) and "indptr" in node and node["data"].dtype.kind in "iuf":
                n_rows, n_genes = map(int, _attribute(node, "shape", "h5sparse_shape"))
                by_column = _attribute(node, "encoding-type", "h5sparse_format")[0].startswith("csc")
                slots[name] = SparseMatrix(self.path, node, (n_rows, n_genes), by_column)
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
        samples = {slot: values for slot, values in samples.items() if len(values)}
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
    if path.suffix.lower() in (".rds", ".rda", ".rdata", ".h5seurat", ".qs", ".loom"):
        raise UserError(f"{path} is not an .h5ad file. Export it as one; docs/inputs.md has the R lines for Seurat.")
    with reading(path, _KIND):
        root = h5py.File(path, "r")
    with root:
        with reading(path, _KIND):
            if "obs" not in root or "var" not in root:
                raise UserError(f"{path} is not an .h5ad file: it has no obs and var. Save it with anndata.")
        yield H5ad(path, root)


def _setting(slot: str) -> str:
    return slot.removeprefix("layers['").removesuffix("']")


def _margins(matrix: Matrix) -> np.ndarray:
    rows, columns = np.zeros(matrix.shape[0]), np.zeros(matrix.shape[1])
    for tile in matrix.tiles():
        rows[tile.rows] += tile.values @ np.ones(len(columns))
        columns += tile.values.T @ np.ones(tile.values.shape[0])
    return np.concatenate([rows, columns])


def _column(table: h5py.Group, name: str) -> Any:
    node = table[name]
    if isinstance(node, h5py.Dataset):
        if node.ndim != 1 or node.dtype.names:
            return None
        return _with_categories(decoded(node[:]), table.get(f"__categories/{name}"))
    if "codes" in node and "categories" in node:
        return _with_categories(node["codes"][:], node["categories"])
    if "values" in node and "mask" in node:
        return pd.Series(decoded(node["values"][:])).convert_dtypes().mask(node["mask"][:].astype(bool)).array
    return None


def _with_categories(codes: np.ndarray, categories: h5py.Dataset | h5py.Group | None) -> Any:
    if categories is None or codes.dtype.kind not in "iuf":
        return codes
    levels = decoded((categories["values"] if isinstance(categories, h5py.Group) else categories)[:])
    # R's missing integer is the most negative one.
    return pd.Categorical.from_codes(np.where(codes >= 0, codes, -1).astype(np.int64), levels)


def _genes(var: pd.DataFrame) -> pd.DataFrame:
    by_key = {"".join(filter(str.isalpha, name.lower())): name for name in var.columns}

    def mostly_ids(values: pd.Series) -> bool:
        some = values.iloc[:: max(1, len(values) // 200)]
        return sum(bool(ensembl_id(value)) for value in some) > len(some) / 2

    def are_symbols(values: pd.Series) -> bool:
        return not mostly_ids(values) and not values.str.isdigit().all()

    def offered(keys: tuple[str, ...]) -> list[pd.Series]:
        return [var.index.to_series(), *(as_text(var[by_key[key]]) for key in keys if key in by_key)]

    ids = next(filter(mostly_ids, offered(_ID_COLUMNS + _SYMBOL_COLUMNS)), None)
    names = next(filter(are_symbols, offered(_SYMBOL_COLUMNS)), var.index if ids is None else ids)
    genes = gene_table(names, ids)
    if "featuretypes" in by_key:
        types = as_text(var[by_key["featuretypes"]]).to_numpy()
        return genes[~np.isin(types, ["Antibody Capture", "CRISPR Guide Capture", "Multiplexing Capture", "Peaks"])]
    return genes

"""An AnnData of a notebook. It is read where it lies, and left as it is."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_integer_dtype, is_numeric_dtype

from spotatlas.core.reading import in_memory
from spotatlas.inputs.platforms.anndata_tree import AnnDataTree
from spotatlas.inputs.platforms.dataset import Dataset, FileSettings

if TYPE_CHECKING:
    from anndata import AnnData


def read(path: Path, settings: FileSettings, stack: ExitStack) -> Dataset:
    return AnnDataTree(path, settings, as_tree(in_memory(path)), unnamed="section1")


def as_tree(data: "AnnData") -> dict[str, Any]:
    raw = {} if data.raw is None else {"X": _loaded(data.raw.X), "var": _plain(data.raw.var)}
    layers = {name: _loaded(layer) for name, layer in data.layers.items()}
    tables = {"obs": _plain(data.obs), "var": _plain(data.var)}
    return {"X": _loaded(data.X), "raw": raw, "layers": layers, "obsm": data.obsm, "uns": data.uns} | tables


def _loaded(matrix: Any) -> Any:
    """It may be a backed file's, or dask's."""
    for method in ("to_memory", "compute"):
        if hasattr(matrix, method):
            return getattr(matrix, method)()
    return matrix if matrix is None or hasattr(matrix, "tocsr") else np.asarray(matrix)


def _plain(table: pd.DataFrame) -> pd.DataFrame:
    """The results hold numbers and text. A notebook's columns also hold dates, intervals, and mixtures."""
    columns = {
        str(name): (_as_numbers(column) if is_numeric_dtype(column) else _as_labels(column)).array
        for name, column in table.items()
    }
    return pd.DataFrame(columns, index=[str(name).strip() for name in table.index], copy=True)


def _as_numbers(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, np.dtype):
        return column
    # Of pandas' own kinds of numbers, anndata writes only these two.
    return column.astype("boolean" if is_bool_dtype(column) else "Int64" if is_integer_dtype(column) else float)


def _as_labels(column: pd.Series) -> pd.Series:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        text = column.astype(object).map(str, na_action="ignore")
        return text.astype("category") if text.isna().any() else text
    column, names = column.cat.as_unordered(), column.cat.categories
    return column if is_numeric_dtype(names) else column.cat.rename_categories([str(name) for name in names])

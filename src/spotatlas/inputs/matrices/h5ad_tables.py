"""The tables of an .h5ad file, column by column.

Arrays and categories are read here, also from the tables of anndata before 0.8 and of R's converters, which declare no
encoding or an unreadable one. anndata reads the other kinds of column, where they are stored as its specification says.
"""

from contextlib import suppress
from typing import Any

import h5py
import numpy as np
import pandas as pd

from spotatlas.core.reading import require
from spotatlas.inputs.matrices.columns import as_text, decoded


def attribute(node: h5py.HLObject, *names: str) -> list[Any]:
    """The first of these attributes, as a list: R writes single values as arrays of one."""
    return next((decoded(np.ravel(node.attrs[name])).tolist() for name in names if name in node.attrs), [])


def read_frame(root: h5py.File, key: str) -> pd.DataFrame:
    """Without the columns that are not plain lists of values."""
    node = root[key]
    if isinstance(node, h5py.Group):
        index = (attribute(node, "_index") or ["_index" if "_index" in node else "index"])[0]
        names = dict.fromkeys([index, *attribute(node, "column-order"), *node])
        columns = {name: _column(node, name) for name in names if isinstance(name, str) and name in node}
    else:
        require(isinstance(node, h5py.Dataset) and node.dtype.names and node.ndim == 1, f"{key} is not a table")
        records, index = node[:], node.dtype.names[0]
        columns = {
            name: _with_categories(decoded(records[name]), root.get(f"uns/{name}_categories"))
            for name in records.dtype.names
        }
    require(np.ndim(columns.get(index, 0)) == 1, f"{key} has no names for its rows")
    labels = as_text(pd.Series(columns.pop(index))).to_numpy()
    plain = {name: values for name, values in columns.items() if np.shape(values) == labels.shape}
    return pd.DataFrame(plain, index=labels)


def _column(table: h5py.Group, name: str) -> Any:
    node = table[name]
    if isinstance(node, h5py.Dataset) and (node.ndim != 1 or node.dtype.names):
        return None
    is_plain = isinstance(node, h5py.Dataset) or isinstance(table.get(f"{name}/categories"), h5py.Dataset)
    if not is_plain and "encoding-type" in node.attrs and f"__categories/{name}" not in table:
        from anndata.io import read_elem  # slow to import, and most files need none of it

        with suppress(Exception):  # anndata refuses with errors of many classes, and real damage is met again below
            values = read_elem(node)
            if isinstance(values, pd.Categorical):
                return values.as_unordered()  # or sections with other categories could not be joined
            return decoded(values) if isinstance(values, np.ndarray) else values
    if isinstance(node, h5py.Dataset):
        return _with_categories(decoded(node[:]), table.get(f"__categories/{name}"))
    if isinstance(node, h5py.Group) and "codes" in node and "categories" in node:
        return _with_categories(node["codes"][:], node["categories"])
    if isinstance(node, h5py.Group) and "values" in node and "mask" in node:
        values, mask = decoded(node["values"][:]), node["mask"][:].astype(bool)
        require(values.ndim == 1 and values.shape == mask.shape, f"{name} does not fit its mask")
        return pd.Series(values).convert_dtypes().mask(mask).array
    return None


def _with_categories(codes: np.ndarray, categories: h5py.Dataset | h5py.Group | None) -> Any:
    if categories is None or codes.dtype.kind not in "iuf":
        return codes
    levels = decoded((categories["values"] if isinstance(categories, h5py.Group) else categories)[:])
    are_sound = levels.ndim == 1 and pd.Index(levels).is_unique and not pd.isna(levels).any()
    require(are_sound and not (codes >= len(levels)).any(), f"{categories.name} does not fit its column")
    # R's missing integer is the most negative one.
    return pd.Categorical.from_codes(np.where(codes >= 0, codes, -1).astype(np.int64), levels)

"""Write a notebook's objects as the files that the stages read, and leave the objects as they are."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from pandas.api.types import is_bool_dtype, is_integer_dtype, is_numeric_dtype

from spotatlas.atlas.format import storage_keys
from spotatlas.core.errors import UserError
from spotatlas.core.files import atomic
from spotatlas.core.messages import listing

_ONLY_SECTION = "section1"
_USUAL_SECTION_COLUMNS = ("sample", "sample_id", "library_id", "slide", "batch", "section")


def write_sections(spatial: AnnData, section_key: str | None, path: Path) -> str:
    """Return the column of the file that names the sections."""
    slim = _counts_and_labels(spatial)
    libraries = _libraries(spatial.uns.get("spatial"))
    slim.uns["spatial"] = libraries
    for key in {"spatial", "X_spatial"} & set(spatial.obsm):
        places = spatial.obsm[key]
        slim.obsm[key] = _writable(places) if isinstance(places, pd.DataFrame) else places
    if section_key is None and "section" not in slim.obs:
        _refuse_several_sections(slim.obs, libraries)
        slim.obs["section"] = next(iter(libraries), _ONLY_SECTION)
    _write(slim, path)
    return section_key or "section"


def _refuse_several_sections(obs: pd.DataFrame, libraries: dict[str, Any]) -> None:
    """Fitted as one, they would share a background and a depth, and nothing would say so."""
    if len(libraries) > 1:
        raise UserError(
            f"`spatial` has the images of several sections ({listing(libraries)}). Set section_key to the obs column "
            "that names each spot's section."
        )
    for column in obs.columns:
        if column.lower() in _USUAL_SECTION_COLUMNS and obs[column].nunique() > 1:
            raise UserError(
                f"`spatial` seems to hold several sections: obs['{column}'] has {listing(obs[column].unique())}. Set "
                f"section_key='{column}' or, if all spots are of one section, spatial.obs['section'] = 'its name'."
            )


def write_cells(reference: AnnData, path: Path) -> None:
    _write(_counts_and_labels(reference), path)


def _counts_and_labels(data: AnnData) -> AnnData:
    """It shares the matrices. Graphs, embeddings and `uns` are left out: they are large, and may not be writable."""
    data = data.to_memory() if data.isbacked else data
    layers = dict(zip(storage_keys(data.layers), data.layers.values(), strict=True))
    raw = {"X": data.raw.X, "var": _writable(data.raw.var)} if data.raw is not None else None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* names are not unique")  # sections share barcodes; the stages judge that
        return AnnData(data.X, _writable(data.obs), _writable(data.var), layers=layers, raw=raw)


def _writable(table: pd.DataFrame) -> pd.DataFrame:
    """HDF5 takes numbers and text. A notebook's columns also hold dates, intervals, and mixtures."""
    columns = {
        key: (_as_numbers(column) if is_numeric_dtype(column) or is_bool_dtype(column) else _as_labels(column)).array
        for key, (_, column) in zip(storage_keys(map(str, table.columns)), table.items(), strict=True)
    }
    return pd.DataFrame(columns, index=[str(name) for name in table.index], copy=True)


def _as_numbers(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, np.dtype | pd.CategoricalDtype):
        return column
    # Of pandas' own kinds of numbers, anndata writes only these two.
    kind = "boolean" if is_bool_dtype(column) else "Int64" if is_integer_dtype(column) else float
    return column.astype(kind)


def _as_labels(column: pd.Series) -> pd.Series:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        text = column.astype(object).map(str, na_action="ignore")
        return text.astype("category") if text.isna().any() else text
    names = column.cat.categories
    return column if is_numeric_dtype(names) else column.cat.rename_categories([str(name) for name in names])


def _libraries(spatial: Any) -> dict[str, Any]:
    """The images and scale factors of `uns['spatial']`."""
    entries = _groups(spatial)
    return {
        key: {part: group for part, group in _groups(entry).items() if part in ("images", "scalefactors")}
        for key, entry in zip(storage_keys(entries), entries.values(), strict=True)
    }


def _groups(value: Any) -> dict[str, dict[str, Any]]:
    entries = value.items() if isinstance(value, Mapping) else ()
    return {str(name): dict(entry) for name, entry in entries if isinstance(entry, Mapping)}


def _write(data: AnnData, path: Path) -> None:
    with atomic(path) as partial:
        data.write_h5ad(partial)

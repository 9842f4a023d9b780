"""Counted nuclei, matched to the spots."""

import numpy as np
import pandas as pd

from spotatlas.config import Nuclei
from spotatlas.core.errors import UserError
from spotatlas.core.messages import choices, counted, listing
from spotatlas.core.numbers import is_given, read_numbers
from spotatlas.inputs.sections.store import SectionStore
from spotatlas.inputs.tables.spot_table import read_spot_table

_KEY = ["section", "barcode"]
MOST_NUCLEI = 10_000


def match_nuclei(settings: Nuclei, spots: pd.DataFrame, store: SectionStore) -> tuple[np.ndarray, list[str]]:
    """Each spot's count, NaN where there is none, and warnings."""
    if settings.path:
        source, table = settings.path, read_spot_table(settings.path, "count")
    elif settings.column:
        source, table = f"obs column '{settings.column}'", _from_column(settings.column, store)
    else:
        return np.full(len(spots), np.nan), []

    counts = _numbers(table, source)
    matched = counts.reindex(pd.MultiIndex.from_frame(spots[_KEY].astype(str))).to_numpy()
    n_unmatched = len(counts) - int(np.isfinite(matched).sum())
    if n_unmatched == len(counts):
        theirs = f"Its first is {_names(counts.index[:1])}" if len(counts) else "It holds none"
        raise UserError(
            f"{source}: no count belongs to a spot of the atlas. {theirs}, and the atlas starts with "
            f"{_names(pd.MultiIndex.from_frame(spots[_KEY][:1]))}. Use the same section names and barcodes."
        )
    unused = f"{source}: left out {counted(n_unmatched, 'count')} of spots that are not in the atlas."
    return matched, [unused] if n_unmatched else []


def _from_column(column: str, store: SectionStore) -> pd.DataFrame:
    tables, known = [], set()
    for name in store.names:
        obs = store[name].obs()
        known |= set(obs)
        if column in obs:
            counts = obs[column].astype(str).where(obs[column].notna(), "")
            tables.append(store[name].spots()[["barcode"]].assign(section=name, count=counts))
    if not tables:
        raise UserError(f"config/config.yaml: no section has the nuclei.column '{column}'. {choices(column, known)}")
    return pd.concat(tables, ignore_index=True)


def _numbers(table: pd.DataFrame, source: str) -> pd.Series:
    text = table.set_index(_KEY)["count"]
    text = text[is_given(text)]
    counts = pd.Series(read_numbers(text.to_numpy()), text.index)
    if (bad := ~counts.between(0, MOST_NUCLEI)).any():
        raise UserError(
            f"{source}: the count of {_names(text.index[bad][:1])} is '{text[bad].iloc[0]}'. Write a number from 0 to "
            f"{MOST_NUCLEI:,}, with no thousands separator, or leave it empty if the spot was not counted."
        )
    if (repeated := counts.index.duplicated()).any():
        raise UserError(f"{source}: {_names(counts.index[repeated])} is listed twice. Keep one row for each spot.")
    return counts


def _names(spots: pd.Index) -> str:
    return listing(f"{section} {barcode}" for section, barcode in spots)

"""Counted nuclei, matched to the spots."""

import numpy as np
import pandas as pd

from spotatlas.config import Nuclei
from spotatlas.core.errors import UserError
from spotatlas.core.messages import choices, counted, listing
from spotatlas.core.numbers import is_given, read_numbers
from spotatlas.inputs.tables.spot_table import read_spot_table
from spotatlas.nuclei.record import SectionNuclei
from spotatlas.store.sections import SectionStore

_KEY = ["section", "barcode"]
MOST_NUCLEI = 10_000


def match_nuclei(
    settings: Nuclei, in_images: dict[str, SectionNuclei], spots: pd.DataFrame, store: SectionStore
) -> tuple[np.ndarray, list[str]]:
    """Each spot's count, NaN where there is none, and warnings."""
    if settings.from_image:
        return _from_images(in_images, spots), [each for section in in_images.values() for each in section.warnings]
    if settings.path:
        source, table = settings.path, read_spot_table(settings.path, "count")
    elif settings.column:
        source, table = f"obs column '{settings.column}'", _from_column(settings.column, store)
    else:
        return np.full(len(spots), np.nan), []

    ours = pd.MultiIndex.from_frame(spots[_KEY].astype(str))
    counts = _numbers(_with_suffix_one(table, ours), source)
    matched = counts.reindex(ours).to_numpy()
    n_unmatched = len(counts) - int(np.isfinite(matched).sum())
    if n_unmatched == len(counts):
        theirs = f"Its first is {_names(counts.index[:1])}" if len(counts) else "It holds none"
        raise UserError(
            f"{source}: no count belongs to a spot of the atlas. {theirs}, and the atlas starts with "
            f"{_names(pd.MultiIndex.from_frame(spots[_KEY][:1]))}. Use the same section names and barcodes."
        )
    unused = (
        f"{source}: left out {counted(n_unmatched, 'count')} of spots that are not in the atlas. The first is "
        f"{_names(counts.index[~counts.index.isin(ours)][:1])}."
    )
    return matched, [unused] if n_unmatched else []


def mean_nuclei(in_images: dict[str, SectionNuclei], spots: pd.DataFrame, stated: pd.Series) -> float:
    """What stands in for `mapping.cells_per_spot`. A spot that was not counted has its section's `stated` number."""
    cells = pd.Series(_from_images(in_images, spots)).fillna(
        pd.Series(stated.reindex(spots["section"]).to_numpy(float))
    )
    if not cells.mean() > 0:
        raise UserError(
            f"No nuclei were found in the spots that are kept of {listing(spots['section'].unique())}. Set "
            "nuclei.from_image to false, and give mapping.cells_per_spot."
        )
    return float(f"{cells.mean():.3g}")


def _from_images(in_images: dict[str, SectionNuclei], spots: pd.DataFrame) -> np.ndarray:
    counts, rows = np.full(len(spots), np.nan), spots["row"].to_numpy()
    for name, own in spots.groupby("section", observed=True).indices.items():
        if name in in_images:
            counts[own] = np.array(in_images[name].counts, float)[rows[own]]
    return counts


def _with_suffix_one(table: pd.DataFrame, ours: pd.MultiIndex) -> pd.DataFrame:
    """A section's barcodes may all end in -2 or -3, as in the aggregated run that it came from."""
    is_known = pd.Series(pd.MultiIndex.from_frame(table[_KEY]).isin(ours), table.index)
    if is_known.all():
        return table
    endings = table["barcode"].str.extract(r"(-\d+)$", expand=False).groupby(table["section"]).transform("nunique")
    renamed = table.assign(barcode=table["barcode"].str.replace(r"-\d+$", "-1", regex=True))
    is_renamed = endings.eq(1) & ~is_known & pd.MultiIndex.from_frame(renamed[_KEY]).isin(ours)
    return table.mask(is_renamed, renamed)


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

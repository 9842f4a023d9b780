"""What each section is, and what it is made of."""

import numpy as np
import pandas as pd

from spotatlas.atlas.reader import AtlasFile
from spotatlas.config.reserved import ATLAS_COLUMNS, SUMMARY_COLUMNS, sheet_name


def describe_sections(atlas: AtlasFile) -> pd.DataFrame:
    """`assay` and the sheet's columns, by section. If one file holds all, also the obs columns that none varies in."""
    obs, config = atlas.obs, atlas.read("uns/spotatlas/config")
    first = obs.iloc[[rows.start for rows in atlas.sections.values()]].set_axis(
        pd.Index(atlas.sections, name="section")
    )
    keys = atlas.sheet_keys
    table = first[["assay", *keys.values()]].set_axis(["assay", *keys], axis=1)
    if config["samples"].lower().endswith((".h5ad", ".rds", ".rds.gz")):
        own = obs.columns.difference([*ATLAS_COLUMNS, config["section_key"], *keys, *keys.values()], sort=False)
        is_constant = obs.groupby("section", observed=True)[own].nunique(dropna=False).max() == 1
        table = table.join(without_section_names(first[own[is_constant[own]]]))
    text = table.select_dtypes(exclude="number").columns
    return table.assign(**{name: table[name].astype(object).map(_text_or_none) for name in text})


def without_section_names(table: pd.DataFrame) -> pd.DataFrame:
    """The merge adds `sample` for cell2location's functions. It describes nothing if it only repeats the index."""
    return table.drop(columns="sample") if list(table.get("sample", [])) == list(table.index) else table


def _text_or_none(value: object) -> str | None:
    return None if pd.isna(value) or value == "" else str(value)


def section_means(atlas: AtlasFile, key: str) -> pd.DataFrame:
    """Sections x types: the mean over spots of `cells` or `proportions`.

    A section's composition is the latter. It weighs spots equally, because their totals are weakly identified.
    """
    values = atlas.values(key)
    means = [values[rows].mean(axis=0, dtype=np.float64) for rows in atlas.sections.values()]
    return pd.DataFrame(means, pd.Index(atlas.sections, name="section"), pd.Index(atlas.cell_types, name="cell_type"))


def summarise(atlas: AtlasFile) -> pd.DataFrame:
    """A row for each section and type."""
    means = {"proportion": section_means(atlas, "proportions"), "cells_per_spot": section_means(atlas, "cells")}
    summary = pd.DataFrame({name: table.stack() for name, table in means.items()}).reset_index()
    n_spots = summary["section"].map({name: rows.stop - rows.start for name, rows in atlas.sections.items()})
    summary = summary.assign(n_spots=n_spots, cells=summary["cells_per_spot"] * n_spots)
    sheet = describe_sections(atlas).rename(columns=lambda name: sheet_name(name, SUMMARY_COLUMNS))
    return summary[["section", *SUMMARY_COLUMNS]].join(sheet, on="section")

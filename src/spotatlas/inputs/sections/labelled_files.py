"""Sections from an .h5ad or .rds file, which holds either one or all of them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from spotatlas.config import SpotFiles
from spotatlas.config.limits import MAX_SECTIONS
from spotatlas.config.reserved import ATLAS_COLUMNS, original_name
from spotatlas.config.sheet import DEFAULT_ASSAY
from spotatlas.core.errors import UserError
from spotatlas.core.messages import counted
from spotatlas.inputs.matrices.columns import as_text, labels_in
from spotatlas.inputs.matrices.h5ad import open_h5ad
from spotatlas.inputs.sections.h5ad_spots import H5adSpots
from spotatlas.inputs.sections.placement import add_image
from spotatlas.inputs.sections.run_files import is_rds
from spotatlas.inputs.sections.source import RawSection, Source

if TYPE_CHECKING:
    from spotatlas.inputs.sections.rds_spots import RdsSpots

_RENAMED = [column for column in ATLAS_COLUMNS if column != "nuclei"]  # nuclei.column may name that one


@contextmanager
def _opened(path: Path, spots: SpotFiles) -> Iterator[H5adSpots | RdsSpots]:
    if is_rds(path):
        from spotatlas.inputs.sections.rds_spots import RdsSpots  # slow to import

        yield RdsSpots(path, spots)
    else:
        with open_h5ad(path) as file:
            yield H5adSpots(file, spots)


@contextmanager
def open_single(path: Path, *, name: str, assay: str, spots: SpotFiles) -> Iterator[Source]:
    with _opened(path, spots) as file:
        source, table, obs = _read(path, file)
        source.sections.append(_section(name, assay, table, obs, source))
        _add_image(file, source.sections[0], source, alone=True)
        yield source


@contextmanager
def open_combined(path: Path, *, section_key: str, spots: SpotFiles) -> Iterator[Source]:
    with _opened(path, spots) as file:
        obs = file.obs
        names = labels_in(path, obs, section_key, setting="section_key").reset_index(drop=True)
        if unnamed := int(names.eq("").sum()):
            raise UserError(
                f"{path}: obs['{section_key}'] is empty for {counted(unnamed, 'spot')}. Name their section, or remove "
                "them."
            )
        if names.nunique() > MAX_SECTIONS or names.nunique() == len(names) > 1:
            raise UserError(
                f"{path}: obs['{section_key}'] names {names.nunique():,} sections for {len(names):,} spots (the limit "
                f"is {MAX_SECTIONS:,} sections). Set section_key to the column that names the section."
            )
        order = as_text(pd.Series(pd.Categorical(obs[section_key]).remove_unused_categories().categories)).unique()
        source, table, obs = _read(path, file)

        assays = as_text(obs["assay"]) if "assay" in obs else pd.Series(DEFAULT_ASSAY, index=obs.index)
        if assays.eq("").any() or assays.groupby(names).nunique().max() > 1:
            source.warnings.append(
                f"{path}: obs['assay'] does not have one value for each section, so all are fitted as one assay."
            )
            assays[:] = DEFAULT_ASSAY
        obs = obs.drop(columns=section_key)
        rows = names.groupby(names).groups
        source.unread = [name for name in order if name in spots.exclude_sections]
        for name in (name for name in order if name not in source.unread):
            section = _section(name, assays[rows[name][0]], table.loc[rows[name]], obs.loc[rows[name]], source)
            source.sections.append(section)
            try:
                _add_image(file, section, source, alone=len(order) == 1)
            except UserError as error:
                source.problems += error.problems
        yield source


def _read(path: Path, file: H5adSpots | RdsSpots) -> tuple[Source, pd.DataFrame, pd.DataFrame]:
    """The source without its sections, the barcodes with their positions, and obs; both by row of the matrix."""
    source = Source(path, file.counts(), path, warnings=list(file.warnings))
    x, y = (pd.to_numeric(pd.Series(axis), errors="coerce").astype(float) for axis in file.coordinates().T)
    table = pd.DataFrame({"barcode": file.obs.index.to_numpy(), "x": x, "y": y})
    return source, table, file.obs.reset_index(drop=True)


def _section(name: str, assay: str, table: pd.DataFrame, obs: pd.DataFrame, source: Source) -> RawSection:
    barcodes = table["barcode"][:0]
    if "in_tissue" in obs and (outside := as_text(obs["in_tissue"]).str.lower().isin(["0", "false"])).any():
        source.warnings.append(
            f"Section '{name}': left out {counted(outside.sum(), 'spot')} with obs['in_tissue'] = 0."
        )
        table, obs, barcodes = table[~outside], obs[~outside], table["barcode"][outside]
    # The atlas has its own columns of these names. One that says the same is dropped, and another is renamed.
    ours = {"section": name, "assay": assay, "barcode": table["barcode"]}
    same = [column for column, value in ours.items() if column in obs and as_text(obs[column]).eq(value).all()]
    obs = obs.drop(columns=same).rename(columns={column: original_name(column) for column in _RENAMED})
    return RawSection(name, assay, table, obs.loc[:, ~obs.columns.duplicated(keep="last")], outside=barcodes)


def _add_image(file: H5adSpots | RdsSpots, section: RawSection, source: Source, *, alone: bool) -> None:
    if pictures := file.pictures(section, alone=alone):
        source.warnings += add_image(section, pictures)

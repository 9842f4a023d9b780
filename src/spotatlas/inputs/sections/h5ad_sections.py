"""Sections from an .h5ad file, which holds either one or all of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from spotatlas.config import SpotFiles
from spotatlas.config.limits import MAX_SECTIONS
from spotatlas.config.reserved import ATLAS_COLUMNS, original_name
from spotatlas.config.sheet import DEFAULT_ASSAY
from spotatlas.core.errors import UserError
from spotatlas.core.messages import counted
from spotatlas.core.reading import reading
from spotatlas.inputs.matrices.columns import as_text, decoded, labels_in
from spotatlas.inputs.matrices.h5ad import H5ad, open_h5ad
from spotatlas.inputs.sections.images import image_from_dataset, scale_factor
from spotatlas.inputs.sections.source import RawSection, Source

_COORDINATE_COLUMNS = (("pxl_col_in_fullres", "pxl_row_in_fullres"), ("imagecol", "imagerow"), ("x", "y"))
_RENAMED = [column for column in ATLAS_COLUMNS if column != "nuclei"]  # nuclei.column may name that one


@contextmanager
def open_single(path: Path, *, name: str, assay: str, spots: SpotFiles) -> Iterator[Source]:
    with open_h5ad(path) as file:
        source, table, obs = _read(file, file.frame("obs"), spots)
        if "section" in obs and obs["section"].nunique() > 1:
            source.warnings.append(
                f"{path}: obs['section'] names {obs['section'].nunique()} sections, but the file is read as the one "
                f"section '{name}'. To keep them apart, set `samples` to this file."
            )
        source.sections.append(_section(name, assay, table, obs, source))
        _add_image(file, source.sections[0], source, alone=True)
        yield source


@contextmanager
def open_combined(path: Path, *, section_key: str, spots: SpotFiles) -> Iterator[Source]:
    with open_h5ad(path) as file:
        obs = file.frame("obs")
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
        source, table, obs = _read(file, obs, spots)

        assays = as_text(obs["assay"]) if "assay" in obs else pd.Series(DEFAULT_ASSAY, index=obs.index)
        if assays.eq("").any() or assays.groupby(names).nunique().max() > 1:
            source.warnings.append(
                f"{path}: obs['assay'] does not have one value for each section, so all are fitted as one assay."
            )
            assays[:] = DEFAULT_ASSAY
        obs = obs.drop(columns=section_key)
        rows = names.groupby(names).groups
        for name in order:
            section = _section(name, assays[rows[name][0]], table.loc[rows[name]], obs.loc[rows[name]], source)
            source.sections.append(section)
            try:
                _add_image(file, section, source, alone=len(order) == 1)
            except UserError as error:
                source.problems += error.problems
        yield source


def _read(file: H5ad, obs: pd.DataFrame, spots: SpotFiles) -> tuple[Source, pd.DataFrame, pd.DataFrame]:
    """The source without its sections, the barcodes with their positions, and obs; both by row of the matrix."""
    counts = file.counts(spots.layer, n_rows=len(obs), settings="spots", round_counts=spots.round_counts)
    x, y = (pd.to_numeric(pd.Series(axis), errors="coerce").astype(float) for axis in _coordinates(file, obs).T)
    table = pd.DataFrame({"barcode": obs.index.to_numpy(), "x": x, "y": y})
    source = Source(file.path, counts.slot, counts.matrix, counts.genes, file.path)
    return source, table, obs.reset_index(drop=True)


def _coordinates(file: H5ad, obs: pd.DataFrame) -> np.ndarray:
    with reading(file.path, "an .h5ad file"):
        obsm = file.root.get("obsm")
        for key in ("spatial", "X_spatial"):
            if isinstance(obsm, h5py.Dataset) and key in (obsm.dtype.names or ()):  # anndata before 0.7
                values = decoded(obsm[key])
            elif isinstance(obsm, h5py.Group) and key in obsm:
                is_table = isinstance(obsm[key], h5py.Group)
                values = _x_first(file.frame(f"obsm/{key}")) if is_table else decoded(obsm[key][:])
            else:
                continue
            if values.ndim != 2 or len(values) != len(obs) or values.shape[1] < 2:
                raise UserError(f"{file.path}: obsm['{key}'] has the shape {values.shape}. Give x and y for each spot.")
            return values[:, :2]
    for pair in _COORDINATE_COLUMNS:
        if set(pair) <= set(obs):
            return obs[list(pair)].to_numpy()
    raise UserError(f"{file.path} has no positions for its spots. Put their x and y in obsm['spatial'].")


def _x_first(table: pd.DataFrame) -> np.ndarray:
    return next((table[list(pair)] for pair in _COORDINATE_COLUMNS if set(pair) <= set(table)), table).to_numpy()


def _section(name: str, assay: str, table: pd.DataFrame, obs: pd.DataFrame, source: Source) -> RawSection:
    if "in_tissue" in obs and (outside := as_text(obs["in_tissue"]).str.lower().isin(["0", "false"])).any():
        source.warnings.append(
            f"Section '{name}': left out {counted(outside.sum(), 'spot')} with obs['in_tissue'] = 0."
        )
        table, obs = table[~outside], obs[~outside]
    # The atlas has its own columns of these names. One that says the same is dropped, and another is renamed.
    ours = {"section": name, "assay": assay, "barcode": table["barcode"]}
    same = [column for column, value in ours.items() if column in obs and as_text(obs[column]).eq(value).all()]
    obs = obs.drop(columns=same).rename(columns={column: original_name(column) for column in _RENAMED})
    return RawSection(name, assay, table, obs.loc[:, ~obs.columns.duplicated(keep="last")])


def _add_image(file: H5ad, section: RawSection, source: Source, *, alone: bool) -> None:
    with reading(file.path, "an .h5ad file"):
        if (library := _library(file, section, alone=alone)) is None:
            return
        stored = library.get("scalefactors")
        nodes = stored.items() if isinstance(stored, h5py.Group) else ()
        factors = {key: node[()] for key, node in nodes if isinstance(node, h5py.Dataset)}
        section.spot_diameter = scale_factor(factors, "spot_diameter_fullres")
        images = {size: library.get(f"images/{size}") for size in ("lowres", "hires")}
        sizes = [size for size, node in images.items() if isinstance(node, h5py.Dataset) and node.ndim >= 2]
        for size in sizes:
            if scale := scale_factor(factors, f"tissue_{size}_scalef"):
                section.image = image_from_dataset(file.path, images[size], scale)
                return
    if sizes:
        source.warnings.append(f"Section '{section.name}': its image in {file.path} has no scale, and is not shown.")


def _library(file: H5ad, section: RawSection, *, alone: bool) -> h5py.Group | None:
    """The section's entry in uns['spatial']: under its name, under an obs value of all its spots, or the only one."""
    spatial = file.root.get("uns/spatial")
    if not isinstance(spatial, h5py.Group):
        return None
    keys = [key for key in spatial if spatial.get(key, getclass=True) is h5py.Group]
    labels = [as_text(section.obs[key]) for key in ("library_id", "sample", "sample_id") if key in section.obs]
    candidates = [section.name, *(values.iloc[0] for values in labels if values.nunique() == 1)]
    if alone and len(keys) == 1:
        candidates += keys
    return next((spatial[key] for key in candidates if key in keys), None)

"""Finished results, as AnnData objects that scanpy and squidpy can plot."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
from anndata import AnnData, read_h5ad
from anndata.utils import make_index_unique
from scipy import sparse

from spotatlas.api.backdrop import Backdrop
from spotatlas.api.sources import Results, open_results
from spotatlas.atlas.format import storage_keys
from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.errors import UserError
from spotatlas.inputs.genes.names import shown_names
from spotatlas.inputs.tables.spot_table import read_spot_table
from spotatlas.store.sections import StoredSection, safe_name

COUNTS_CURE = "Give the run's results folder, with its work/sections, or run with output.counts: true."
TYPE_SUFFIX = " (cell type)"
_PARTITIONS = {"region": "tables/regions.csv", "niche": "tables/niches.csv"}


def read_atlas(results: Results) -> AnnData:
    """Read all sections' estimates, ready for scanpy and squidpy.

    Parameters
    ----------
    results
        A run's results folder, its atlas.h5ad, or the atlas as an AnnData, which is copied.

    Returns
    -------
    The atlas. Its `obs` also has the share of each type and unknown population, and `region` and `niche` if the run's
    tables lie beside it. A section without an image has a white one. `X` is None unless the run had `output.counts`.

    See Also
    --------
    read_section : One section, with its counts.

    Examples
    --------
    >>> atlas = spotatlas.read_atlas("results")
    >>> sq.pl.spatial_scatter(atlas, color=["T cells", "niche"], library_key="section")
    """
    stored = open_results(results)
    atlas = results.copy() if isinstance(results, AnnData) else read_h5ad(stored.path)
    atlas.uns["spatial"] = {key: Backdrop.of(stored, name).library() for name, key in stored.library_keys.items()}
    atlas.obs = _with_types(with_partitions(atlas.obs, stored), atlas.obsm, "proportions", atlas.var_names)
    return atlas


def read_section(results: Results, name: str) -> AnnData:
    """Read one section with its counts, image and estimates.

    Parameters
    ----------
    results
        A run's results folder, its atlas.h5ad, or the atlas as an AnnData.
    name
        The section's name.

    Returns
    -------
    The section's rows of the atlas, with the counts in `X`. Its `obs` also has each type's number of cells, and
    `region` and `niche` if the run's tables lie beside the atlas. A section without an image has a white one.

    Warns
    -----
    UserWarning
        If the counts are not there. `X` is then None.

    Examples
    --------
    >>> section = spotatlas.read_section("results", "section1")
    >>> sc.pl.spatial(section, color=["T cells", "CD3D"])
    """
    atlas = open_results(results)
    section = section_of(atlas, name)
    section.obs = with_partitions(section.obs, atlas)
    if section.X is None:
        message = f"{atlas.path} has no counts for '{name}', so only its estimates were read. {COUNTS_CURE}"
        warnings.warn(message, stacklevel=2)
    return section


def with_partitions(obs: pd.DataFrame, atlas: AtlasFile) -> pd.DataFrame:
    """A column of the user's own keeps its name."""
    spots = pd.MultiIndex.from_frame(obs[["section", "barcode"]].astype(str))
    for name, file in _PARTITIONS.items():
        if atlas.path.is_file() and (path := atlas.path.parent / file).is_file():
            labels = read_spot_table(path, name).set_index(["section", "barcode"])[name]
            in_order = sorted(labels.unique(), key=lambda number: (len(number), number))
            column = pd.Categorical(labels.reindex(spots), in_order)
            obs = obs.assign(**{f"spotatlas_{name}" if name in obs else name: column})
    return obs


def _with_types(obs: pd.DataFrame, obsm: Mapping[str, pd.DataFrame], key: str, genes: pd.Index) -> pd.DataFrame:
    """They replace the shares of an earlier call. scanpy cannot plot a name that a gene or another column has too."""
    by_type, shares = (pd.concat([obsm[each], obsm.get("unknown")], axis="columns") for each in (key, "proportions"))
    obs = obs.drop(columns=[name for name in shares if name in obs and obs[name].equals(shares[name])])
    renamed = by_type.rename(columns=lambda name: name + TYPE_SUFFIX if name in obs or name in genes else name)
    return obs.drop(columns=renamed.columns, errors="ignore").join(renamed)


def section_of(atlas: AtlasFile, name: str) -> AnnData:
    rows = atlas.rows(name)
    obs, coordinates = atlas.obs.iloc[rows].copy(), atlas.coordinates[rows]
    for column in obs.select_dtypes("category"):
        obs[column] = obs[column].cat.remove_unused_categories()
    obsm = {key: atlas.table(key, rows) for key in atlas.keys("obsm") if key != "spatial"}
    counts, var = _stored_counts(atlas, name) or _fitted_counts(atlas, rows)
    uns = {
        "mod": atlas.read("uns/mod"),
        # This section's alone: select_slide would take the image of any section whose name contains this one's.
        "spatial": {atlas.library_keys[name]: Backdrop.of(atlas, name).library()},
        "spotatlas": {key: atlas.read(f"uns/spotatlas/{key}") for key in ("format_version", "cell_types", "versions")},
    }
    obs = _with_types(obs, obsm, "cells", var.index)
    return AnnData(counts, obs=obs, var=var.copy(), uns=uns, obsm={"spatial": coordinates, **obsm})


def _stored_counts(atlas: AtlasFile, name: str) -> tuple[sparse.csr_matrix, pd.DataFrame] | None:
    path = atlas.path.parent / "work/sections" / atlas.stored_file(name)
    # In an atlas that was cut down and saved again, the section's place may be that of another's file.
    if not (path.name.startswith(safe_name(name)) and path.is_file()):
        return None
    section = StoredSection(path)
    rows = pd.Index(section.spots()["barcode"]).get_indexer(atlas.obs["barcode"].iloc[atlas.rows(name)])
    if (rows < 0).any():
        raise UserError(f"{path} has other spots for '{name}' than {atlas.path}. Let the workflow finish first.")
    genes = section.genes()
    names = make_index_unique(shown_names(genes))
    in_order, places = np.unique(rows, return_inverse=True)
    counts = sparse.vstack(list(section.counts(np.arange(len(genes)), in_order).blocks()), "csr")[places]
    return counts.astype(np.float32), pd.DataFrame({"gene_ids": genes["id"].to_numpy()}, index=names)


def _fitted_counts(atlas: AtlasFile, rows: slice) -> tuple[sparse.csr_matrix | None, pd.DataFrame]:
    """Without the genes of other assays, for which the atlas holds zeros that were never measured."""
    counts, var = atlas.counts(rows), atlas.read("var")
    (used,) = storage_keys([f"in_{atlas.obs['assay'].iloc[rows.start]}"])
    if counts is None or used not in var:
        return counts, var
    return counts[:, var[used].to_numpy()], var[var[used]]

"""Finished results, in Python."""

import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique
from scipy import sparse

from spotatlas.api.backdrop import Backdrop
from spotatlas.api.sources import Results, as_names, open_results
from spotatlas.atlas.expected_counts import model_numbers, rates_of
from spotatlas.atlas.format import abundance_key, storage_keys
from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.errors import UserError
from spotatlas.core.messages import listing
from spotatlas.inputs.genes.names import gene_table, shown_names
from spotatlas.store.sections import StoredSection, safe_name

COUNTS_CURE = "Give the run's results folder, with its work/sections, or run with output.counts: true."


def read_section(results: Results, name: str) -> AnnData:
    """One section with its counts, image and estimates, ready to plot.

    `results` is a run's results folder, its atlas.h5ad, or what `deconvolve` returned. `X` holds the counts, and
    `obs` has a column of `cells` for each type. If the counts are not there, it warns and `X` is None. A section
    without an image gets a white one.
    """
    atlas = open_results(results)
    section = section_of(atlas, name)
    if section.X is None:
        message = f"{atlas.path} has no counts for '{name}', so only its estimates were read. {COUNTS_CURE}"
        warnings.warn(message, stacklevel=2)
    return section


def expression_by_type(results: Results, name: str, genes: str | Iterable[str]) -> AnnData:
    """One section's counts of some genes, with a layer for each cell type that holds its expected part of them.

    Genes are symbols or Ensembl IDs that the model was fitted on. What the layers leave of `X` is background.
    """
    atlas, genes = open_results(results), as_names(genes, "genes")
    section, rows = section_of(atlas, name), atlas.rows(name)
    if section.X is None:
        raise UserError(f"{atlas.path} has no counts for '{name}', and it is they that are shared out. {COUNTS_CURE}")
    numbers, abundance = (
        model_numbers(atlas.models, atlas.obs["chunk"])[rows],
        atlas.values(abundance_key("means"), rows),
    )
    fitted = gene_table(atlas.models[numbers[0]].genes)
    columns = _find(gene_table(genes), fitted)
    stored = _find(fitted.iloc[columns], pd.DataFrame({"symbol": section.var_names, "id": section.var["gene_ids"]}))
    if unknown := [gene for gene, *found in zip(genes, columns, stored, strict=True) if -1 in found]:
        raise UserError(f"The model of '{name}' was not fitted on {listing(unknown)}. The atlas's var lists its genes.")

    section = section[:, stored].copy()
    counts, layers = section.X.toarray(), np.zeros((len(atlas.cell_types), *section.shape), np.float32)
    if (counts % 1).any():
        raise UserError(f"X of {atlas.path} no longer holds counts. Give the atlas as it was before it was normalised.")
    for number in np.unique(numbers):
        rates, own = rates_of(atlas.models[number], atlas.signatures), numbers == number
        parts = abundance[own].T[:, :, None] * rates.profiles[:, None, columns]
        layers[:, own] = counts[own] * parts / (parts.sum(axis=0) + rates.background[name][columns])
    section.layers = dict(zip(storage_keys(atlas.cell_types), layers, strict=True))
    return section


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
    obs = obs.join(obsm["cells"], rsuffix=" (cell type)")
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


def _find(wanted: pd.DataFrame, known: pd.DataFrame) -> list[int]:
    """Positions in `known`, or -1: by ID, else by symbol, else by symbol in any case."""
    ids, symbols = ({name: i for i, name in enumerate(known[key]) if name} for key in ("id", "symbol"))
    any_case = {name.upper(): i for name, i in symbols.items()}
    return [
        ids.get(gene_id, symbols.get(symbol, any_case.get(symbol.upper(), -1)))
        for symbol, gene_id in zip(wanted["symbol"], wanted["id"], strict=True)
    ]

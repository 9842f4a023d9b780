"""Each cell type's part of a gene's counts, spot by spot."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from anndata import AnnData

from spotatlas.api.results import COUNTS_CURE, section_of, with_partitions
from spotatlas.api.sources import Results, as_names, open_results
from spotatlas.atlas.expected_counts import model_numbers, rates_of
from spotatlas.atlas.format import abundance_key, storage_keys
from spotatlas.core.errors import UserError
from spotatlas.core.messages import listing
from spotatlas.inputs.genes.names import gene_table

_ROUNDS = 300
_PRIOR_COUNTS = 0.5  # for each type, so that a handful of counts is shared out as the spots' cells are


def expression_by_type(results: Results, name: str, genes: str | Iterable[str]) -> AnnData:
    """Share out one section's counts of some genes among the cell types.

    Parameters
    ----------
    results
        A run's results folder, its atlas.h5ad, or the atlas as an AnnData.
    name
        The section's name.
    genes
        Symbols or Ensembl IDs of any genes that the section measured.

    Returns
    -------
    The section as `read_section` gives it, with these genes alone and a layer for each type's part. What the layers
    leave of `X` is background, or comes from cells that the reference lacks. `var['shared_by']` is `signatures` for a
    gene that the model was fitted on, and `spots` for another, whose level in each type is estimated from how its
    counts follow the types across the section.

    Examples
    --------
    >>> genes = spotatlas.expression_by_type("results", "section1", ["CXCL12", "CXCR4"])
    >>> sc.pl.spatial(genes, color="CXCL12", layer="Fibroblasts")
    """
    atlas, genes = open_results(results), as_names(genes, "genes")
    section, rows = section_of(atlas, name), atlas.rows(name)
    if section.X is None:
        raise UserError(f"{atlas.path} has no counts for '{name}', and it is they that are shared out. {COUNTS_CURE}")
    numbers = model_numbers(atlas.models, atlas.obs["chunk"])[rows]
    wanted, fitted = gene_table(genes), gene_table(atlas.models[numbers[0]].genes)
    measured = pd.DataFrame({"symbol": section.var_names, "id": section.var["gene_ids"]})
    # The reference may know a gene by its ID and the section by its symbol, or the other way round.
    stored, columns = _find(wanted, measured), _find(wanted, fitted)
    stored = np.where((stored < 0) & (columns >= 0), _find(fitted.iloc[columns], measured), stored)
    columns = np.where(columns < 0, _find(measured.iloc[stored], fitted), columns)
    if absent := [gene for gene, place in zip(genes, stored, strict=True) if place < 0]:
        if "signature_name" in section.var:  # the atlas's own genes, and not all that the section measured
            cure = "Check the spelling. For a gene that was not fitted, give the run's results folder."
        else:
            cure = "Check the spelling, and that the section's file has the gene."
        raise UserError(f"{atlas.path} has no counts of {listing(absent)} for '{name}'. {cure}")

    section, is_fitted = section[:, stored].copy(), columns >= 0
    counts, layers = section.X.toarray(), np.zeros((len(atlas.cell_types), *section.shape), np.float32)
    if (counts % 1).any():
        raise UserError(f"X of {atlas.path} no longer holds counts. Give the atlas as it was before it was normalised.")
    abundance, detection = atlas.values(abundance_key("means"), rows), section.obs[["detection"]].to_numpy()
    unknown = np.asarray(section.obsm.get("unknown", abundance[:, :0])) * section.obs[["mapped_counts"]].to_numpy()
    for number in np.unique(numbers):
        rates, own = rates_of(atlas.models[number], atlas.signatures), numbers == number
        parts = abundance[own].T[:, :, None] * rates.profiles[:, None, columns]
        others = (unknown / detection)[own][:, rates.populations] @ rates.unknown_profiles[:, columns]
        layers[:, own] = counts[own] * parts / (parts.sum(axis=0) + others + rates.background[name][columns])
    if not is_fitted.all():
        captured = abundance * detection
        counts_per_cell = (section.obs["mapped_counts"].sum() - unknown.sum()) / captured.sum()
        sources = np.hstack([captured, unknown / counts_per_cell])
        layers[..., ~is_fitted] = _shared_by_spots(counts[:, ~is_fitted], sources)[: len(layers)]
    section.layers = dict(zip(storage_keys(atlas.cell_types), layers, strict=True))
    section.obs = with_partitions(section.obs, atlas)
    section.var["shared_by"] = np.where(is_fitted, "signatures", "spots")
    return section


def _shared_by_spots(counts: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Sources x spots x genes, by expectation-maximisation of a Poisson regression of the counts on the sources."""
    sources = sources.astype(float).clip(1e-12)
    usual = counts.sum(axis=0).clip(1) / sources.sum()
    levels = np.tile(usual, (sources.shape[1], 1))
    for _ in range(_ROUNDS):
        credited = levels * (sources.T @ (counts / (sources @ levels)))
        levels = (credited + _PRIOR_COUNTS) / (sources.sum(axis=0)[:, None] + _PRIOR_COUNTS / usual)
    return sources.T[:, :, None] * levels[:, None] * counts / (sources @ levels)


def _find(wanted: pd.DataFrame, known: pd.DataFrame) -> np.ndarray:
    """Positions in `known`, or -1: by ID, else by symbol, else by symbol in any case."""
    ids, symbols = ({name: i for i, name in enumerate(known[key]) if name} for key in ("id", "symbol"))
    any_case = {name.upper(): i for name, i in symbols.items()}
    places = [
        ids.get(gene_id, symbols.get(symbol, any_case.get(symbol.upper(), -1)))
        for symbol, gene_id in zip(wanted["symbol"], wanted["id"], strict=True)
    ]
    return np.array(places)

"""The counts of a few marker genes of each type, to be shown beside its estimate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.core.threads import in_threads
from spotatlas.fitting.planned import PlannedAtlas
from spotatlas.inputs.genes.names import shown_names
from spotatlas.inputs.tables.signature_table import signature_genes

_GENES_PER_TYPE = 3


@dataclass(frozen=True)
class MarkerCounts:
    genes: dict[str, list[str]]  # of each type, best first
    counts: dict[str, np.ndarray]  # of each gene in every spot, NaN where its assay lacks the gene
    depth: np.ndarray  # each spot's counts over all fitted genes


def count_markers(planned: PlannedAtlas, judged_types: list[dict[str, Any]]) -> MarkerCounts:
    """`judged_types` is from qc.json, so these are the genes that the maps were checked against."""
    selection = planned.selection
    places = {
        assay: {name: place for place, name in enumerate(shown_names(signature_genes(planned.signatures.loc[rows])))}
        for assay, rows in selection.genes.items()
    }
    candidates: dict[str, dict[str, int]] = {}
    for row in judged_types:
        missed = {gene: sum(gene not in own for own in places.values()) for gene in row["markers"]}
        candidates.setdefault(row["cell_type"], {}).update(missed)
    genes = {name: sorted(missed, key=missed.__getitem__)[:_GENES_PER_TYPE] for name, missed in candidates.items()}

    counts = {gene: np.full(len(selection.spots), np.nan, np.float32) for own in genes.values() for gene in own}

    def count(group: tuple[str, pd.DataFrame]) -> None:
        section, spots = group
        place, rows = places[planned.store.assay(section)], spots.index.to_numpy()
        if measured := [gene for gene in counts if gene in place]:
            columns = selection.columns[section][[place[gene] for gene in measured]]
            blocks = planned.store[section].counts(columns, spots["row"].to_numpy()).blocks()
            for gene, values in zip(measured, sparse.vstack(list(blocks)).T.toarray(), strict=True):
                counts[gene][rows] = values

    list(in_threads(count, selection.spots.groupby("section", observed=True)))
    return MarkerCounts(genes, counts, selection.spots["total"].to_numpy())

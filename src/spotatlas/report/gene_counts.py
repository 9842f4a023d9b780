"""The counts of a few genes in every spot: each type's markers, and those that `report.genes` names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.analysis.report_settings import gene_columns
from spotatlas.core.threads import in_threads
from spotatlas.fitting.planned import PlannedAtlas
from spotatlas.inputs.genes.names import shown_names
from spotatlas.inputs.tables.signature_table import signature_genes

_GENES_PER_TYPE = 3


class GeneCounts:
    """Read in one pass over the sections, and kept sparse."""

    def __init__(self, planned: PlannedAtlas, judged_types: list[dict[str, Any]], named: Sequence[str]) -> None:
        """`judged_types` is from qc.json, so the markers are the genes that the maps were checked against."""
        selection, store = planned.selection, planned.store
        places = {
            assay: {name: at for at, name in enumerate(shown_names(signature_genes(planned.signatures.loc[rows])))}
            for assay, rows in selection.genes.items()
        }
        candidates: dict[str, dict[str, int]] = {}
        for row in judged_types:
            missed = {gene: sum(gene not in own for own in places.values()) for gene in row["markers"]}
            candidates.setdefault(row["cell_type"], {}).update(missed)
        self.markers = {name: sorted(own, key=own.__getitem__)[:_GENES_PER_TYPE] for name, own in candidates.items()}
        self.named = list(dict.fromkeys(named))
        self.depth: np.ndarray = selection.spots["total"].to_numpy()  # over all fitted genes
        markers = [gene for own in self.markers.values() for gene in own]

        def count(group: tuple[str, pd.DataFrame]) -> dict[str, tuple[np.ndarray, ...]]:
            section, spots = group
            place, rows = places[store.assay(section)], spots.index.to_numpy()
            columns = gene_columns(self.named, store[section].genes()) if self.named else {}
            columns |= {gene: selection.columns[section][place[gene]] for gene in markers if gene in place}
            if not columns:
                return {}
            blocks = store[section].counts(np.array([*columns.values()]), spots["row"].to_numpy()).blocks()
            counts = sparse.vstack(list(blocks)).tocsc()
            ends = zip(columns, counts.indptr[:-1], counts.indptr[1:], strict=True)
            return {gene: (rows, counts.indices[start:stop], counts.data[start:stop]) for gene, start, stop in ends}

        self._sections = list(in_threads(count, selection.spots.groupby("section", observed=True)))

    def of(self, gene: str) -> np.ndarray:
        """In every spot. NaN where its section did not measure the gene."""
        counts = np.full(len(self.depth), np.nan, np.float32)
        for rows, detected, values in (section[gene] for section in self._sections if gene in section):
            counts[rows] = 0
            counts[rows[detected]] = values
        return counts

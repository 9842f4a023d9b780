"""Every section's estimates of every measured gene. The counts are read once, a section at a time."""

import h5py
import numpy as np
import pandas as pd

from spotatlas.analysis.expression.gene_tests import SectionEstimates
from spotatlas.analysis.expression.section_expression import TypeExpression, estimate_expression
from spotatlas.analysis.sizes import LEAST_CELLS
from spotatlas.atlas.format import abundance_key
from spotatlas.atlas.reader import AtlasFile
from spotatlas.inputs.genes.names import shown_names, unambiguous
from spotatlas.inputs.sections.store import SectionStore


class ExpressionFile:
    """The estimates wait on disk, because only one type's are needed at a time."""

    def __init__(self, file: h5py.File, types: list[str], sections: list[str], genes: np.ndarray) -> None:
        self.types, self.genes, self._sections = types, genes, pd.Index(sections)
        self._amount, self._precision = np.zeros((2, len(sections), len(types)))
        self._counts = np.full((len(sections), len(genes)), np.nan, np.float32)
        self._estimates = file.create_dataset("estimates", (len(types), 2, len(sections), len(genes)), np.float32)

    def write(self, section: str, found: TypeExpression, places: np.ndarray, cells: np.ndarray) -> None:
        """`places` are those of the section's genes among all, and `cells` its number of each type."""
        row = self._sections.get_loc(section)
        estimates = np.full((len(self.types), 2, len(self.genes)), np.nan, np.float32)
        estimates[:, :, places] = np.stack([found.level, found.variance], axis=1)
        self._estimates[:, :, row] = estimates
        self._counts[row, places] = found.counts
        self._amount[row], self._precision[row] = found.amount, found.precision * (cells >= LEAST_CELLS)

    def sections_with(self, cell_type: int) -> pd.Index:
        return self._sections[self._precision[:, cell_type] > 0]

    def read(self, cell_type: int, sections: pd.Index) -> SectionEstimates:
        rows = self._sections.get_indexer(sections)
        level, variance = (self._estimates[cell_type, part][rows] for part in (0, 1))
        amount, precision = self._amount[rows, cell_type], self._precision[rows, cell_type]
        return SectionEstimates(level, variance, self._counts[rows], amount, precision)


def estimate_sections(file: h5py.File, atlas: AtlasFile, store: SectionStore, sections: list[str]) -> ExpressionFile:
    keys, names = _gene_list(store, sections)
    expression = ExpressionFile(file, atlas.cell_types, sections, names)
    for name in sections:
        rows, stored = atlas.rows(name), store[name]
        places = keys.get_indexer(_gene_keys(unambiguous(stored.genes()), str(keys.name)))
        spots = pd.Index(stored.spots()["barcode"]).get_indexer(atlas.obs["barcode"].iloc[rows])
        abundance = atlas.values(abundance_key("means"), rows) * atlas.obs["detection"].to_numpy()[rows, None]
        counts = stored.counts(np.flatnonzero(places >= 0), np.sort(spots))
        found = estimate_expression(abundance[np.argsort(spots)], counts.blocks())
        expression.write(name, found, places[places >= 0], atlas.values("cells", rows).sum(axis=0))
    return expression


def _gene_list(store: SectionStore, sections: list[str]) -> tuple[pd.Index, np.ndarray]:
    """Every gene that any section has: its key and its name. The key is the ID, if all sections have IDs."""
    genes, kind = pd.DataFrame(), "id"
    for name in sections:
        own = unambiguous(store[name].genes())
        kind = kind if (own["id"] != "").mean() > 0.5 else "symbol"
        genes = pd.concat([genes, own]).drop_duplicates()
    genes = genes.assign(key=_gene_keys(genes, kind)).query("key != ''").drop_duplicates("key")
    return pd.Index(genes["key"], name=kind), shown_names(genes).to_numpy(object)


def _gene_keys(genes: pd.DataFrame, kind: str) -> np.ndarray:
    return np.where(genes[kind] != "", genes[kind], genes["symbol"] + genes["id"])

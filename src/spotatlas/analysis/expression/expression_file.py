"""Every section's estimates of every measured gene. The counts are read once, a section at a time."""

import h5py
import numpy as np
import pandas as pd

from spotatlas.analysis.composition import section_means
from spotatlas.analysis.expression.filled_genes import GeneSightings
from spotatlas.analysis.expression.gene_list import GeneList
from spotatlas.analysis.expression.gene_tests import SectionEstimates
from spotatlas.analysis.expression.section_expression import TypeExpression, estimate_expression
from spotatlas.analysis.sizes import LEAST_CELLS
from spotatlas.atlas.format import abundance_key
from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.threads import in_threads
from spotatlas.store.sections import SectionStore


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

    def forget(self, section: str, genes: np.ndarray) -> None:
        """The section did not measure these after all."""
        self._counts[self._sections.get_loc(section), genes] = np.nan

    def sections_with(self, cell_type: int) -> pd.Index:
        return self._sections[self._precision[:, cell_type] > 0]

    def read(self, cell_type: int, sections: pd.Index) -> SectionEstimates:
        rows = self._sections.get_indexer(sections)
        level, variance = (self._estimates[cell_type, part][rows] for part in (0, 1))
        amount, precision = self._amount[rows, cell_type], self._precision[rows, cell_type]
        return SectionEstimates(level, variance, self._counts[rows], amount, precision)


def estimate_sections(file: h5py.File, atlas: AtlasFile, store: SectionStore, sections: list[str]) -> ExpressionFile:
    genes = GeneList.of(store[name].genes() for name in sections)
    expression = ExpressionFile(file, atlas.cell_types, sections, genes.names)
    by_assay = {
        assay: GeneSightings(len(atlas.cell_types), len(genes.names)) for assay in {*map(store.assay, sections)}
    }
    cells, means = section_means(atlas, "cells"), atlas.values(abundance_key("means"))
    barcodes, detection = atlas.obs["barcode"].to_numpy(), atlas.obs["detection"].to_numpy()

    def estimate(name: str) -> tuple[TypeExpression, np.ndarray, int]:
        rows, stored = atlas.rows(name), store[name]
        places = genes.places(stored.genes())
        spots = pd.Index(stored.spots()["barcode"]).get_indexer(barcodes[rows])
        abundance = means[rows] * detection[rows, None]
        counts = stored.counts(np.flatnonzero(places >= 0), np.sort(spots))
        return estimate_expression(abundance[np.argsort(spots)], counts.blocks()), places[places >= 0], len(spots)

    for name, (found, places, n_spots) in zip(sections, in_threads(estimate, sections), strict=True):
        expression.write(name, found, places, cells.loc[name].to_numpy() * n_spots)
        by_assay[store.assay(name)].add(name, found, places, n_spots)
    if atlas.read("uns/spotatlas/config/genes").get("drop_unmeasured", True):  # as the fit did; 0.1.0 has no such key
        for sightings in by_assay.values():
            for name, filled in sightings.filled().items():
                expression.forget(name, filled)
    return expression

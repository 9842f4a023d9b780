"""Every section's estimates of every measured gene. The counts are read once, a section at a time."""

import h5py
import numpy as np
import pandas as pd

from spotatlas.analysis.expression.gene_list import GeneList
from spotatlas.analysis.expression.gene_tests import SectionEstimates
from spotatlas.analysis.expression.section_expression import TypeExpression, estimate_expression
from spotatlas.analysis.limits import LEAST_CELLS
from spotatlas.analysis.spots import Spots
from spotatlas.core.threads import in_threads


class ExpressionFile:
    """The estimates wait on disk, because only one type's are needed at a time."""

    def __init__(self, file: h5py.File, types: list[str], sections: list[str], genes: np.ndarray) -> None:
        self.types, self.genes, self._sections = types, genes, pd.Index(sections)
        self._amount, self._precision = np.zeros((2, len(sections), len(types)))
        self._counts = np.full((len(sections), len(genes)), np.nan, np.float32)
        self._estimates = file.create_dataset("estimates", (len(types), 2, len(sections), len(genes)), np.float32)

    def write(self, section: str, found: TypeExpression, places: np.ndarray, cells: np.ndarray) -> None:
        """`places` are those of the section's genes among all, or -1. `cells` is its number of each type.

        Any further rows of `found` are unknown populations. They have taken their own counts, and are not tested.
        """
        row, types, kept = self._sections.get_loc(section), slice(len(self.types)), places >= 0
        estimates = np.full((len(self.types), 2, len(self.genes)), np.nan, np.float32)
        estimates[:, :, places[kept]] = np.stack([found.level[types], found.variance[types]], axis=1)[:, :, kept]
        self._estimates[:, :, row] = estimates
        self._counts[row, places[kept]] = found.counts[kept]
        self._amount[row], self._precision[row] = found.amount[types], found.precision[types] * (cells >= LEAST_CELLS)

    def sections_with(self, cell_type: int) -> pd.Index:
        return self._sections[self._precision[:, cell_type] > 0]

    def read(self, cell_type: int, sections: pd.Index) -> SectionEstimates:
        rows = self._sections.get_indexer(sections)
        level, variance = (self._estimates[cell_type, part][rows] for part in (0, 1))
        amount, precision = self._amount[rows, cell_type], self._precision[rows, cell_type]
        return SectionEstimates(level, variance, self._counts[rows], amount, precision)


def estimate_sections(
    file: h5py.File, spots: Spots, sections: list[str], fractions: pd.Series | None = None
) -> ExpressionFile:
    """With `fractions`, each section keeps only that part of its counts, and its abundances are solved from these."""
    genes, thinner = GeneList.of(map(spots.genes, sections)), spots.thinner
    expression = ExpressionFile(file, list(spots.populations.types), sections, genes.names)

    def estimate(name: str) -> TypeExpression:
        if fractions is None:
            return estimate_expression(spots.signal[spots.sections[name]], thinner.counts(name, 1))
        return estimate_expression(thinner.signal(name, fractions[name]), thinner.counts(name, fractions[name]))

    for name, found in zip(sections, in_threads(estimate, sections), strict=True):
        expression.write(name, found, genes.places(spots.genes(name)), spots.cells[spots.sections[name]].sum(axis=0))
    return expression

"""Genes that a section holds as zeros because it did not measure them, as after an outer join.

They would pass for the strongest changes of all. The plan judges only the genes of the fit, and this judges all.
"""

import numpy as np

from spotatlas.analysis.expression.section_expression import TypeExpression
from spotatlas.inputs.genes.unmeasured import lacking_in_sections


class GeneSightings:
    """Of the sections of one assay."""

    def __init__(self, n_types: int, n_genes: int) -> None:
        self._levels, self._weights = np.zeros((n_types, n_genes)), np.zeros(n_types)
        self._seen: dict[str, np.ndarray] = {}
        self._sizes: list[int] = []

    def add(self, section: str, found: TypeExpression, places: np.ndarray, n_spots: int) -> None:
        """`places` are those of the section's genes among all."""
        self._levels[:, places] += found.precision[:, None] * found.level
        self._weights += found.precision
        self._seen[section] = np.full(self._levels.shape[1], -1, np.int32)
        self._seen[section][places] = found.seen
        self._sizes.append(n_spots)

    def filled(self) -> dict[str, np.ndarray]:
        """For each section, a mask over all genes."""
        if not (is_known := self._weights > 0).any():
            return {}
        levels = (self._levels[is_known] / self._weights[is_known, None]).clip(0)
        lacking = lacking_in_sections(np.array(list(self._seen.values())), np.array(self._sizes), levels)
        return dict(zip(self._seen, lacking, strict=True))

"""Observed counts beside the model's account of them, a block of spots at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.atlas.expected_counts import model_numbers, rates_of
from spotatlas.atlas.format import abundance_key
from spotatlas.atlas.reader import AtlasFile
from spotatlas.fitting.planned import PlannedAtlas


@dataclass(frozen=True)
class SpotBlock:
    section: str
    rows: np.ndarray  # in the atlas
    counts: sparse.csr_matrix
    abundance: np.ndarray  # of the types, and then of the unknown populations
    detection: np.ndarray
    profiles: np.ndarray
    background: np.ndarray

    def of_spots(self, at: np.ndarray | slice) -> Self:
        return replace(
            self, rows=self.rows[at], counts=self.counts[at], abundance=self.abundance[at], detection=self.detection[at]
        )

    def expected(self) -> np.ndarray:
        """Spots x genes, so only for a few spots or a few genes."""
        expected = self.abundance @ self.profiles
        expected += self.background
        expected *= self.detection[:, None]
        return expected


class Reconstruction:
    def __init__(self, planned: PlannedAtlas, atlas: AtlasFile) -> None:
        self._planned = planned
        self.abundance = atlas.values(abundance_key("means"))
        self._detection = atlas.obs["detection"].to_numpy(np.float32)
        self._unknown = (
            atlas.values("unknown") * (atlas.obs["mapped_counts"] / self._detection).to_numpy(np.float32)[:, None]
        )
        self.numbers = model_numbers(atlas.models, atlas.obs["chunk"])  # of each spot's model
        self.rates = [rates_of(model, atlas.signatures) for model in atlas.models]

    def explain(self, spots: pd.DataFrame) -> Iterator[SpotBlock]:
        """For some rows of `selection.spots`. A block has one section and one model."""
        done = 0
        for name, section in self._planned.selection.counts(self._planned.store, spots).items():
            for counts in section.blocks():
                rows = spots.index[done : done + counts.shape[0]].to_numpy()
                done += len(rows)
                yield from self._split(name, rows, counts)

    def _split(self, section: str, rows: np.ndarray, counts: sparse.csr_matrix) -> Iterator[SpotBlock]:
        for number in np.unique(self.numbers[rows]):
            rates, own = self.rates[number], np.flatnonzero(self.numbers[rows] == number)
            at, part = rows[own], counts if len(own) == len(rows) else counts[own]
            abundance = np.hstack([self.abundance[at], self._unknown[np.ix_(at, rates.populations)]], dtype=np.float32)
            profiles = np.vstack([rates.profiles, rates.unknown_profiles], dtype=np.float32)
            yield SpotBlock(section, at, part, abundance, self._detection[at], profiles, rates.background[section])

"""Observed counts beside the model's account of them, a few spots at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.atlas.expected_counts import model_numbers, rates_of
from spotatlas.atlas.format import abundance_key
from spotatlas.atlas.reader import AtlasFile
from spotatlas.fitting.planned import PlannedAtlas

_SPOTS_AT_ONCE = 128


@dataclass(frozen=True)
class SpotBlock:
    rows: np.ndarray  # in the atlas
    counts: sparse.csr_matrix
    abundance: np.ndarray
    detection: np.ndarray
    profiles: np.ndarray
    background: np.ndarray

    def rates(self, genes: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Expected counts, before each spot's detection."""
        rates = self.abundance @ self.profiles[:, genes]
        rates += self.background[genes] + np.finfo(np.float32).tiny
        return rates

    def expected(self, genes: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.rates(genes) * self.detection[:, None]


class Reconstruction:
    def __init__(self, planned: PlannedAtlas, atlas: AtlasFile) -> None:
        self._planned = planned
        self.abundance = atlas.values(abundance_key("means"))
        self._detection = atlas.obs["detection"].to_numpy(np.float32)
        self._model = model_numbers(atlas)
        self._rates = [rates_of(model, atlas.signatures) for model in atlas.models]

    def profiles(self, spots: pd.DataFrame) -> np.ndarray:
        """Those of the first spot's model."""
        return self._rates[self._model[spots.index[0]]].profiles

    def explain(self, spots: pd.DataFrame) -> Iterator[SpotBlock]:
        """For some rows of `selection.spots`. A block has one section and one model."""
        done = 0
        for name, section in self._planned.selection.counts(self._planned.store, spots).items():
            for counts in section.blocks():
                rows = spots.index[done : done + counts.shape[0]].to_numpy()
                done += len(rows)
                yield from self._split(name, rows, counts)

    def _split(self, section: str, rows: np.ndarray, counts: sparse.csr_matrix) -> Iterator[SpotBlock]:
        for number in np.unique(self._model[rows]):
            rates, own = self._rates[number], np.flatnonzero(self._model[rows] == number)
            for start in range(0, len(own), _SPOTS_AT_ONCE):
                part = own[start : start + _SPOTS_AT_ONCE]
                at = rows[part]
                yield SpotBlock(
                    at, counts[part], self.abundance[at], self._detection[at], rates.profiles, rates.background[section]
                )

"""What the statistics need of every spot, as arrays, so that they run as well on a simulation as on an atlas."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from spotatlas.analysis.populations import Populations
from spotatlas.analysis.thinning import Thinner
from spotatlas.atlas.format import abundance_key
from spotatlas.atlas.reader import AtlasFile
from spotatlas.plan.selection import Selection
from spotatlas.store.sections import SectionStore


@dataclass(frozen=True)
class Spots:
    """The arrays have a row for each spot of the atlas."""

    populations: Populations
    sections: Mapping[str, slice]
    shares: np.ndarray  # of the populations
    cells: np.ndarray  # of the types
    signal: np.ndarray  # of the types and then the unknown populations: what their counts are proportional to
    depth: np.ndarray
    coordinates: np.ndarray
    genes: Callable[[str], pd.DataFrame]  # the `symbol` and `id` of a section's
    thinner: Thinner
    self_test: pd.DataFrame | None = None

    @classmethod
    def read(cls, atlas: AtlasFile, store: SectionStore, selection: Selection, groups: Mapping[str, list[str]]) -> Self:
        unknown = atlas.table("unknown")
        populations = Populations.read(atlas.cell_types, groups, list(unknown.columns))
        unknown_shares, depth = unknown.to_numpy(np.float32), atlas.obs["mapped_counts"].to_numpy(np.float32)
        known = atlas.values(abundance_key("means")) * atlas.obs["detection"].to_numpy(np.float32)[:, None]
        per_count = known.sum(dtype=float) / max(1, depth @ (1 - unknown_shares.sum(axis=1, dtype=float)))
        signal = np.hstack([known, unknown_shares * depth[:, None] * float(per_count)])
        return cls(
            populations,
            atlas.sections,
            populations.shares(atlas.values("proportions"), unknown_shares),
            atlas.values("cells"),
            signal,
            depth,
            atlas.coordinates,
            lambda section: store[section].genes(),
            Thinner.of(atlas, store, selection, signal),
            atlas.self_test,
        )

    @property
    def proportions(self) -> np.ndarray:
        return self.shares[:, : len(self.populations.types)]

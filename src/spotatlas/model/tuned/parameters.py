"""All that is learnt of an assay, and that its chunks share."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from spotatlas.model.tuned.likelihood import Likelihood, shares_of
from spotatlas.model.tuned.read_out import FittedSpots, ReadOut


@dataclass(frozen=True)
class SpotModel:
    """What it takes to fit a spot. Each profile sums to 1, so a signal is in counts."""

    genes: np.ndarray  # those that are fitted, as positions among the assay's
    likelihood: Likelihood
    owners: np.ndarray  # components x the types and then the unknown populations: whose counts they are
    counts_per_cell: np.ndarray  # of each type, up to one factor

    @property
    def n_types(self) -> int:
        return len(self.counts_per_cell)

    def fitted_spots(self, counts: np.ndarray) -> FittedSpots:
        """From spots x the columns of `owners`."""
        known = counts[:, : self.n_types]
        depth = known.sum(axis=1)
        return FittedSpots(shares_of(known / self.counts_per_cell), depth, 1 - depth / counts.sum(axis=1).clip(1e-20))


@dataclass(frozen=True)
class TunedModel:
    spot_model: SpotModel
    read_out: ReadOut
    platform: np.ndarray  # each gene's factor. This and the next have all the assay's genes
    profiles: np.ndarray  # of the types and then the unknown populations, as this tissue has them, each summing to 1
    fitted_share: np.ndarray  # of each of those, in the fitted genes
    nearest_types: np.ndarray  # for each population, the type that would otherwise get most of it
    is_lower_bound: np.ndarray  # for each population: its counts may be only those of its new genes
    least_cells: np.ndarray  # that a spot's shares show it to hold

    def rates(self) -> np.ndarray:
        """Types x genes: the counts of one cell, up to one factor."""
        n_types = self.spot_model.n_types
        return self.profiles[:n_types] * (self.spot_model.counts_per_cell / self.fitted_share[:n_types])[:, None]

    def to_arrays(self) -> dict[str, np.ndarray]:
        flat = vars(self) | vars(self.spot_model) | self.spot_model.likelihood._asdict() | vars(self.read_out)
        flat |= {"profiles": self.profiles, "components": self.spot_model.likelihood.profiles}
        return {name: values for name, values in flat.items() if isinstance(values, np.ndarray)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        arrays = {"is_lower_bound": np.ones(len(arrays["nearest_types"]), bool), **arrays}  # not stored before 0.3.3
        likelihood = Likelihood(arrays["components"], arrays["floor"], arrays["dispersion"])
        return cls(
            SpotModel(arrays["genes"], likelihood, arrays["owners"], arrays["counts_per_cell"]),
            ReadOut(*(arrays[each.name] for each in fields(ReadOut))),
            *(arrays[each.name] for each in fields(cls)[2:]),
        )

"""Solve spots again, from thinned counts, with what the atlas's model has learnt of the genes."""

from typing import Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.atlas.expected_counts import rates_of
from spotatlas.atlas.format import FittedModel
from spotatlas.engine.direct.cpu import CpuSpots
from spotatlas.model.tuned.likelihood import Likelihood
from spotatlas.model.tuned.parameters import TunedModel

_DISPERSION = 0.3  # keeps the few genes with most counts from deciding a spot
_SWEEPS = 40


class SpotSolver(Protocol):
    sizes: np.ndarray  # the counts that a unit of each population's signal gives

    def solve(self, counts: sparse.csr_matrix, is_used: np.ndarray) -> np.ndarray:
        """Spots x the types and then the unknown populations, from the genes that are used."""


def solver_of(model: FittedModel, signatures: pd.DataFrame, usual_signal: np.ndarray, depth: float) -> SpotSolver:
    """The last two describe a usual spot."""
    if model.tuned:
        return TunedSolver(TunedModel.from_arrays(model.tuned), model.tuned["populations"], len(usual_signal))
    profiles = rates_of(model, signatures).profiles  # this model has none of the atlas's unknown populations
    return LeastSquares(np.pad(profiles, ((0, len(usual_signal) - len(profiles)), (0, 0))), usual_signal, depth)


class TunedSolver:
    """The fit's own solver. One without the types' states is so much noisier that it loses real changes."""

    def __init__(self, model: TunedModel, populations: np.ndarray, width: int) -> None:
        """`populations` are the places of this model's unknown ones among the atlas's, and `width` counts all."""
        self._model = spot_model = model.spot_model
        places = np.eye(width, dtype=np.float32)[[*range(spot_model.n_types), *(spot_model.n_types + populations)]]
        units = np.append(spot_model.counts_per_cell, np.ones(len(populations), np.float32))
        self._to_signal = spot_model.owners / units @ places
        self.sizes = units / model.fitted_share @ places

    def solve(self, counts: sparse.csr_matrix, is_used: np.ndarray) -> np.ndarray:
        kept = is_used[self._model.genes]
        likelihood = Likelihood(*(each[..., kept] for each in self._model.likelihood))
        fitted = counts[:, self._model.genes[kept]]
        return CpuSpots(fitted).solve(likelihood) @ self._to_signal * (fitted.getnnz(axis=1) > 0)[:, None]


class LeastSquares:
    """Non-negative, with weights that all spots share. For cell2location's priors, whose own fit takes too long."""

    def __init__(self, profiles: np.ndarray, usual_signal: np.ndarray, depth: float) -> None:
        """`profiles` is populations x genes. The other two describe a usual spot."""
        usual = (usual_signal + usual_signal.mean()) @ profiles
        usual *= depth / usual.sum()
        self._weighted = (profiles / (usual + _DISPERSION * usual**2).clip(1e-12)).T.astype(np.float32, order="C")
        self._profiles, self.sizes = profiles.astype(np.float32), profiles.sum(axis=1)

    def solve(self, counts: sparse.csr_matrix, is_used: np.ndarray) -> np.ndarray:
        """By coordinate descent."""
        weighted = self._weighted * is_used[:, None]
        gram = self._profiles @ weighted
        scale = np.diag(gram).clip(1e-30)[:, None]
        gram, targets = gram / scale, np.ascontiguousarray((counts.astype(np.float32) @ weighted).T / scale)
        signal = np.zeros_like(targets)
        for _ in range(_SWEEPS):
            for row, target, own in zip(gram, targets, signal, strict=True):
                np.maximum(own + target - row @ signal, 0, out=own)
        return signal.T

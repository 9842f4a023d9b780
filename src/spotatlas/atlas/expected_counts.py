"""The counts that the fitted model expects, from its posterior means."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from spotatlas.atlas.format import FittedModel
from spotatlas.model.tuned.parameters import TunedModel


@dataclass(frozen=True)
class Rates:
    """A spot's expected counts are `(abundance @ profiles + background[section]) * detection`.

    The unknown populations add `(obsm['unknown'][:, populations] * mapped_counts) @ unknown_profiles`.
    """

    profiles: np.ndarray  # types x genes: the signatures, as this assay detects them
    background: dict[str, np.ndarray]
    unknown_profiles: np.ndarray  # each sums to 1
    populations: np.ndarray


def rates_of(model: FittedModel, signatures: pd.DataFrame) -> Rates:
    background = dict(zip(model.sections, model.sites["s_g_gene_add"].mean().astype(np.float32), strict=True))
    if model.tuned:
        tuned = TunedModel.from_arrays(model.tuned)
        return Rates(tuned.rates(), background, tuned.profiles[signatures.shape[1] :], model.tuned["populations"])
    profiles = signatures.loc[model.genes].to_numpy().T * model.sites["m_g"].mean().ravel()
    profiles = np.ascontiguousarray(profiles, np.float32)
    return Rates(profiles, background, profiles[:0], np.empty(0, int))


def model_numbers(models: list[FittedModel], chunks: pd.Series) -> np.ndarray:
    """Which of the models fitted each spot, from the spots' chunks."""
    # A chunk whose sections were all left out passes its name on, so the latest model counts.
    number = {chunk: i for i, model in enumerate(models) for chunk in model.chunks}
    return chunks.map(number).to_numpy(int)

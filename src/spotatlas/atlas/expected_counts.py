"""The counts that the fitted model expects, from its posterior means."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from spotatlas.atlas.format import FittedModel


@dataclass(frozen=True)
class Rates:
    """A spot's expected counts are `(abundance @ profiles + background[section]) * detection`."""

    profiles: np.ndarray  # types x genes: the signatures, as this assay detects them
    background: dict[str, np.ndarray]


def rates_of(model: FittedModel, signatures: pd.DataFrame) -> Rates:
    profiles = signatures.loc[model.genes].to_numpy().T * model.sites["m_g"].mean().ravel()
    background = model.sites["s_g_gene_add"].mean().astype(np.float32)
    return Rates(np.ascontiguousarray(profiles, np.float32), dict(zip(model.sections, background, strict=True)))


def model_numbers(models: list[FittedModel], chunks: pd.Series) -> np.ndarray:
    """Which of the models fitted each spot, from the spots' chunks."""
    # A chunk whose sections were all left out passes its name on, so the latest model counts.
    number = {chunk: i for i, model in enumerate(models) for chunk in model.chunks}
    return chunks.map(number).to_numpy(int)

"""A contrast's t-test of many responses, and the correction for having made many tests."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from spotatlas.analysis.contrasts import Contrast

_NO_SPREAD = 1e-9


class Effects(NamedTuple):
    """One value for each response."""

    size: np.ndarray
    error: np.ndarray
    degrees: np.ndarray

    @property
    def p_value(self) -> np.ndarray:
        """NaN where all replicates are alike, since nothing then measures their spread."""
        error = np.where(self.error > _NO_SPREAD, self.error, np.nan)
        return 2 * stats.t.sf(np.abs(self.size) / error, self.degrees)

    @property
    def margin(self) -> np.ndarray:
        """Half the width of the 95% interval."""
        return stats.t.isf(0.025, self.degrees) * self.error


def fit_effects(contrast: Contrast, samples: np.ndarray) -> Effects:
    """`samples` is samples x responses."""
    values = contrast.to_replicates @ samples
    if contrast.test == "Welch's t":
        return _welch(*(values[side] for side in contrast.sides))

    from statsmodels.regression.linear_model import OLS  # slow to import, and an unpaired study does without

    model = OLS(values, contrast.predictors, hasconst=False)
    sizes = model.fit().params.reshape(-1, values.shape[1])
    squares, influence = (values - contrast.predictors @ sizes) ** 2, model.pinv_wexog[0] ** 2
    leverage = np.sum(contrast.predictors * model.pinv_wexog.T, axis=1)
    # The usual variance is too small if the smaller group varies more, and the sandwich (HC2) often is by chance.
    usual = influence.sum() * squares.sum(axis=0) / model.df_resid
    sandwich = influence / (1 - leverage).clip(1e-6) @ squares
    return Effects(sizes[0], np.sqrt(np.maximum(usual, sandwich)), np.full(values.shape[1], model.df_resid))


def _welch(first: np.ndarray, second: np.ndarray) -> Effects:
    """A small group that agrees by chance would claim the large group's degrees of freedom, and give false findings.
    So they are at most those of equal variances."""
    sizes = np.array([[len(first)], [len(second)]])
    parts = np.array([first.var(axis=0, ddof=1), second.var(axis=0, ddof=1)]).clip(1e-30) / sizes
    observed, if_equal = (each.sum(axis=0) ** 2 / (each**2 / (sizes - 1)).sum(axis=0) for each in (parts, 1 / sizes))
    return Effects(first.mean(axis=0) - second.mean(axis=0), np.sqrt(parts.sum(axis=0)), np.minimum(observed, if_equal))


def adjusted(p_values: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's, over those that are not NaN."""
    p_values = np.array(p_values, float)
    if (tested := ~np.isnan(p_values)).any():
        p_values[tested] = stats.false_discovery_control(p_values[tested])
    return p_values


def join_adjusted(tables: Iterable[tuple[Contrast, pd.DataFrame]], columns: list[str]) -> pd.DataFrame:
    """One table of `columns`, with each contrast's keys, and `p_adjusted` over all contrasts of a column."""
    families: dict[str, list[pd.DataFrame]] = {}
    for contrast, table in tables:
        if len(table):
            families.setdefault(contrast.column, []).append(table.assign(**contrast.keys))
    if not families:
        return pd.DataFrame(columns=columns).astype({"p_value": float, "p_adjusted": float})
    joined = [pd.concat(family) for family in families.values()]
    corrected = [table.assign(p_adjusted=adjusted(table["p_value"].to_numpy())) for table in joined]
    return pd.concat(corrected, ignore_index=True).reindex(columns=columns)

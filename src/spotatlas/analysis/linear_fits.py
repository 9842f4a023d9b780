"""A contrast's t-test of many responses, and the correction for having made many tests."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from spotatlas.analysis.contrasts import Contrast

FOR_POWER = ["error", "degrees"]  # columns from which the report says how large a change would have been found
_NO_SPREAD = 1e-9
_POWER = 0.8


class Effects(NamedTuple):
    """One value for each response."""

    size: np.ndarray
    error: np.ndarray
    degrees: np.ndarray

    @property
    def p_value(self) -> np.ndarray:
        return self.p_beyond(0)

    def p_beyond(self, least: float) -> np.ndarray:
        """The p-value against changes of up to `least`, as in limma's `treat`.

        NaN where all replicates are alike, since nothing then measures their spread.
        """
        size, error = np.abs(self.size), np.where(self.error > _NO_SPREAD, self.error, np.nan)
        return stats.t.sf((size - least) / error, self.degrees) + stats.t.sf((size + least) / error, self.degrees)

    def detectable(self, rate: float, n_tests: int) -> np.ndarray:
        """The size of a lone change that would be found four times in five."""
        return (stats.t.isf(rate / 2 / n_tests, self.degrees) + stats.t.ppf(_POWER, self.degrees)) * self.error

    @property
    def margin(self) -> np.ndarray:
        """Half the width of the 95% interval."""
        return stats.t.isf(0.025, self.degrees) * self.error


def weaker(first: Effects, second: Effects) -> Effects:
    """For each response, the less significant of two estimates, or no change if their signs differ.

    A test of it is valid if the test of either is.
    """
    size, error, degrees = np.where(first.p_value >= np.nan_to_num(second.p_value, nan=1), first, second)
    return Effects(size * (first.size * second.size > 0), error, degrees)


def fit_effects(contrast: Contrast, samples: np.ndarray) -> Effects:
    """`samples` is samples x responses."""
    values = contrast.to_replicates @ samples
    if contrast.test == "Welch's t":
        return _welch(*(values[side] for side in contrast.sides))

    predictors, solver = contrast.predictors, np.linalg.pinv(contrast.predictors)
    sizes, degrees = solver @ values, len(predictors) - predictors.shape[1]
    squares, influence = (values - predictors @ sizes) ** 2, solver[0] ** 2
    leverage = np.sum(predictors * solver.T, axis=1)
    # The usual variance is too small if the smaller group varies more, and the sandwich (HC2) often is by chance.
    usual = influence.sum() * squares.sum(axis=0) / degrees
    sandwich = influence / (1 - leverage).clip(1e-6) @ squares
    return Effects(sizes[0], np.sqrt(np.maximum(usual, sandwich)), np.full(values.shape[1], degrees))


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

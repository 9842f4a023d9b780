"""A linear model for each of many genes. With few donors, the genes together say how much donors differ."""

import numpy as np
from scipy import optimize, special, stats

from spotatlas.analysis.linear_fits import Effects

_LEAST_GENES = 20  # to learn anything from genes as a whole
_MOST_PRIOR_DEGREES = 20
_OUTLIER = 0.01  # the chance of so large a variance, below which a gene is judged by its own


def moderated_fit(predictors: np.ndarray, values: np.ndarray, errors: np.ndarray, groups: list[np.ndarray]) -> Effects:
    """Weighted least squares, for the first predictor. `values` and their variances `errors` are replicates x genes.

    A replicate's variance is its own error plus the spread between the donors of its group. As in limma, each gene's
    residual variance is then drawn towards that of the others.
    """
    degrees = len(predictors) - predictors.shape[1]
    weights = 1 / (errors + _spreads(predictors, values, errors, groups)[:, None])
    inverse = np.linalg.inv(np.einsum("rg,ri,rj->gij", weights, predictors, predictors, optimize=True))
    sizes = np.einsum("gij,jg->ig", inverse, predictors.T @ (weights * values))
    squares = weights * (values - predictors @ sizes) ** 2
    scale, all_degrees = _shrunk(squares.sum(axis=0) / degrees, degrees)
    least = (weights * errors).mean(axis=0)  # donors cannot agree better than they are measured
    variance = inverse[:, 0, 0] * np.maximum(scale, least)
    return Effects(sizes[0], np.sqrt(variance), all_degrees)


def _shrunk(scales: np.ndarray, degrees: int) -> tuple[np.ndarray, np.ndarray]:
    """The variances and their degrees of freedom. The prior comes from the moments of their logarithms."""
    if len(scales) < _LEAST_GENES:
        return scales, np.full(len(scales), degrees)
    logs = np.log(scales.clip(1e-6)) - special.digamma(degrees / 2) + np.log(degrees / 2)
    excess, half = logs.var(ddof=1) - special.polygamma(1, degrees / 2), _MOST_PRIOR_DEGREES / 2
    if excess > special.polygamma(1, half):
        half = optimize.brentq(lambda value: special.polygamma(1, value) - excess, 1e-3, half)
    prior = np.exp(logs.mean() + special.digamma(half) - np.log(half))
    borrowed = np.where(scales > prior * stats.f.isf(_OUTLIER, degrees, 2 * half), 0, 2 * half)
    return (degrees * scales + borrowed * prior) / (degrees + borrowed), degrees + borrowed


def _spreads(predictors: np.ndarray, values: np.ndarray, errors: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    """For each replicate, the variance between donors in the median gene. Patients often differ more than controls."""
    hat = predictors @ np.linalg.pinv(predictors)
    squares, degrees = (values - hat @ values) ** 2, 1 - np.diag(hat)

    def spread(rows: np.ndarray | slice) -> float:
        total = squares[rows].sum(axis=0) / stats.chi2.median(max(degrees[rows].sum(), 0.5))
        return max(1e-4, float(np.median(total - errors[rows].mean(axis=0))))

    spreads = np.full(len(values), spread(slice(None)))
    for rows in groups:
        # A few donors that are alike by chance must not decide the test.
        spreads[rows] = spread(rows) if rows.mean() > 0.5 else max(spread(rows), spread(~rows))
    return spreads

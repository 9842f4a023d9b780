"""All of an assay's sections get a large background, if they differ in ways that no type explains.

With cell2location's priors, a background is either near zero or large. It leaves the first state only after hundreds
or thousands of steps, and each section's at its own time, so a fit would end with some in each.
"""

from collections.abc import Mapping

import numpy as np

from spotatlas.core.lognormal import LogNormal

# Left to learn, the backgrounds' prior widens until they take up what tells the types apart.
HELD_SITES = "s_g_gene_add_mean", "s_g_gene_add_alpha_e_inv"
MOST_MISFIT = 0.06  # the breast sections of one patient have up to 0.043, and those of two or more 0.076 to 0.16

_SHARE_OF_COUNTS, _PRIOR_SHAPE = 0.015, 0.3
_DISPERSION = 1 / 9  # at its prior's mean
_ROUNDS = 30


def misfit(totals: np.ndarray, n_spots: np.ndarray, signatures: np.ndarray) -> float:
    """The share of the counts that would have to move to other genes for the types to explain each section's totals.

    `totals` is sections x genes. Chance does not count, nor does a factor for a gene that all sections share.
    """
    expression = signatures.astype(np.float64).clip(1e-12)
    abundance = np.outer(totals.sum(axis=1), np.ones(expression.shape[1]))
    for _ in range(_ROUNDS):  # multiplicative updates of a Poisson fit
        gene_factors = totals.sum(axis=0) / (expression @ abundance.sum(axis=0))
        abundance *= (totals / (abundance @ expression.T)) @ expression / (gene_factors @ expression)
    expected = abundance @ expression.T
    expected *= totals.sum(axis=0) / expected.sum(axis=0)
    by_chance = 2 * np.sqrt(expected + expected**2 * _DISPERSION / n_spots[:, None])
    return float((np.abs(totals - expected) - by_chance).clip(0).sum() / (2 * totals.sum()))


def has_large_background(sites: Mapping[str, LogNormal]) -> bool:
    """Of a finished fit. The sections' uneven backgrounds pull this site down from 3 or more, to under 1.7."""
    return sites["s_g_gene_add_alpha_hyp"].mean().item() < 2


def large_background(signatures: np.ndarray, cells_per_spot: float) -> dict[str, np.ndarray]:
    """Values of the background's sites from which each gene is free to rise to a level of its own."""
    levels = _SHARE_OF_COUNTS * cells_per_spot * signatures.mean(axis=1)
    levels += 1e-3 * levels.mean()
    unevenness = np.array(_PRIOR_SHAPE**-0.5)
    return {"s_g_gene_add": levels, "s_g_gene_add_mean": levels.mean(), "s_g_gene_add_alpha_e_inv": unevenness}

"""Each type's expression of each gene in one section, from how the counts follow its abundance across the spots.

A spot's counts are modelled as the sum over types of abundance times expression, as in C-SIDE. The fit is by least
squares with weights that all genes share, so it needs one pass over the sparse counts, and the signatures play no part.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from spotatlas.analysis.expression.gene_sums import sum_by_gene

_TYPES_AT_ONCE = 3
_LEAST_SPOTS_PER_TYPE = 3
_MOST_INFLATION = 1e4  # of a type's variance, by other types that lie just where it does


class TypeExpression(NamedTuple):
    level: np.ndarray  # types x genes; noise can make it negative
    variance: np.ndarray  # types x genes
    counts: np.ndarray  # of each gene
    amount: np.ndarray  # of each type; times `level`, it gives counts
    precision: np.ndarray  # of each type, for a typical gene; 0 if the section cannot tell the type from others


def estimate_expression(abundance: np.ndarray, blocks: Iterable[sparse.csr_matrix]) -> TypeExpression:
    """`abundance` is spots x types, times each spot's detection. `blocks` are the same spots' counts, in order."""
    is_there, abundance = abundance.any(axis=0), abundance.astype(float).clip(1e-6)
    n_spots, n_types = abundance.shape
    size = abundance.sum(axis=1, keepdims=True)
    weighted = abundance / (size + 0.1 * size.mean())  # a spot's variance grows with its size
    gram = weighted.T @ abundance
    inverse = np.linalg.inv(gram + np.diag(1e-9 * np.diag(gram)))
    solver = weighted @ inverse  # spots x types: each level is a weighted sum of the counts

    sums = sum_by_gene(blocks, np.hstack([solver, abundance]))
    level, products = np.split(sums.weighted, 2)

    # By moments, for a variance of mean + dispersion * mean^2.
    fitted_squares = np.sum(level * (abundance.T @ abundance @ level), axis=0)
    excess = sums.squares - 2 * np.sum(level * products, axis=0) + fitted_squares
    dispersion = (excess / fitted_squares.clip(1e-12)).clip(0, 10)

    assumed = level.clip(0) + 0.5 / size.sum()  # half a count, so that a gene with none is not known exactly
    poisson = (solver**2).T @ abundance
    is_separable = (np.diag(inverse) * np.diag(gram) < _MOST_INFLATION) & (n_spots >= _LEAST_SPOTS_PER_TYPE * n_types)
    precision = np.where(is_there & is_separable, 1 / poisson.sum(axis=1), 0)
    variance = poisson @ assumed + dispersion * _summed_squares(solver**2, abundance, assumed)
    return TypeExpression(level, variance, sums.counts, abundance.sum(axis=0), precision)


def _summed_squares(weights: np.ndarray, abundance: np.ndarray, level: np.ndarray) -> np.ndarray:
    """`weights.T @ (abundance @ level) ** 2`, by way of the pairs of types, without an array of spots x genes."""
    total = np.zeros((weights.shape[1], level.shape[1]), np.float32)
    by_type, single = np.ascontiguousarray(abundance.T), level.astype(np.float32)  # no term is negative, so none cancel
    for first in range(0, len(level), _TYPES_AT_ONCE):
        types = range(first, min(first + _TYPES_AT_ONCE, len(level)))
        forms = [(by_type[k:] * by_type[k]) @ weights for k in types]
        for form in forms:
            form[1:] *= 2
        pairs = np.vstack([single[k:] * single[k] for k in types])
        total += np.vstack(forms, dtype=np.float32).T @ pairs
    return total

"""The reference's signatures, without its batches.

A group of cells has one type, one batch and one level of each covariate. Its mean count of a gene is the type's
signature times, for the batch and each covariate, a depth and a factor for that gene. The depths are taken out first,
so that a batch that was sequenced fifty times as deep counts for no more than its cells.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from spotatlas.model.tuned.shrinkage import shrunk_types

_ROUNDS = 15
_PRIOR_COUNTS = 2  # with which a gene's factor is drawn towards 1


@dataclass(frozen=True)
class BatchEffects:
    """`groups` has a row for each group, with the codes of its type, its batch and each covariate."""

    groups: np.ndarray
    depth: np.ndarray  # of each group, over that of the typical cell
    factors: list[np.ndarray]  # for each column of `groups` but the first: levels x genes

    @classmethod
    def fit(cls, groups: np.ndarray, n_cells: np.ndarray, sums: np.ndarray) -> Self:
        """By iterative proportional fitting, in which the types go first and so keep what cannot be told apart."""
        depth = _depths(groups, n_cells, sums.sum(axis=1))
        levelled, members = (sums / depth[:, None]).astype(np.float32), [_members(codes) for codes in groups.T]
        factors = [np.ones((each.shape[0], sums.shape[1]), np.float32) for each in members]
        expected = np.repeat(n_cells[:, None].astype(np.float32), sums.shape[1], axis=1)
        columns = [column for column, each in enumerate(members) if column == 0 or each.shape[0] > 1]
        for column in columns * (_ROUNDS if len(columns) > 1 else 0):
            prior = _PRIOR_COUNTS if column else 1e-6
            step = (members[column] @ levelled + prior) / (members[column] @ expected + prior * factors[column])
            factors[column] *= step
            expected *= step[groups[:, column]]
        cells = [each @ n_cells / n_cells.sum() for each in members]
        return cls(groups, depth, [each / (share @ each) for each, share in zip(factors[1:], cells[1:], strict=True)])

    def of(self, rows: np.ndarray) -> np.ndarray:
        """What these groups' counts of each gene are multiplied by."""
        effects = self.depth[rows, None].astype(np.float32)
        for codes, factors in zip(self.groups[rows, 1:].T, self.factors, strict=True):
            effects = effects * factors[codes].astype(np.float32)
        return effects

    def signatures(self, n_cells: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Types x genes: the counts that a cell of each type would have in the reference's typical batch."""
        types, gene_effects = _members(self.groups[:, 0]), self.of(np.arange(len(sums))) / self.depth[:, None]
        n_of_type = types @ n_cells
        means = (types @ (sums / self.depth[:, None])) / (types @ (gene_effects * n_cells[:, None]))
        return shrunk_types(means * n_of_type[:, None], n_of_type)


def _members(codes: np.ndarray) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(len(codes), np.float32), (codes, np.arange(len(codes)))))


def _depths(groups: np.ndarray, n_cells: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """From the same type's counts in different batches. Where no type links two batches, their cells are taken to be
    of one size on average, as depth differs far more between studies than size does between types."""
    design = sparse.vstack([_members(codes) for codes in groups.T]).T.toarray()
    n_types, weights = groups[:, 0].max() + 1, np.minimum(n_cells, 100) * (totals > 0)
    logs = np.log((totals / n_cells).clip(1e-9))
    logs -= np.average(logs, weights=weights)
    ridge = np.where(np.arange(design.shape[1]) < n_types, 1e-2, 1e-5)
    effects = np.linalg.solve((design.T * weights) @ design + np.diag(ridge), design.T @ (weights * logs))
    depth = design[:, n_types:] @ effects[n_types:]
    return np.exp(depth - np.median(np.repeat(depth, n_cells)))


def unlinked_types(groups: np.ndarray) -> list[np.ndarray]:
    """The types, in sets that share no batch with each other. There is one set unless the design is confounded."""
    together = _members(groups[:, 0]) @ _members(groups[:, 1]).T
    n_sets, number = connected_components(together @ together.T, directed=False)
    return [np.flatnonzero(number == each) for each in range(n_sets)]

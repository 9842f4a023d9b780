"""States within a type. A tissue holds a type's states in other proportions than the reference does, so each state
gets a profile of its own, and a type's share is the sum of theirs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from spotatlas.model.tuned.likelihood import shares_of, sums_along
from spotatlas.model.tuned.shrinkage import shrunk, shrunk_types

_MOST_STATES, _CELLS_PER_STATE, _COMPONENTS_IN_ALL = 6, 12, 96
_DIRECTIONS = 6  # principal components in which a type's cells are clustered
_BORROWED_DEPTH = 0.3  # of the median cell's counts, which a cell's profile takes from its state's
_MOST_DENSE_CELLS = 4096
_NO_SHARE = 1e-6  # a regression gives a gene without counts a tiny share, and not 0


@dataclass(frozen=True)
class States:
    owner: np.ndarray  # each state's type
    profiles: np.ndarray  # states x genes, each as shares of all its counts
    cells: sparse.csr_matrix | None  # some of the reference's
    state_of_cell: np.ndarray

    @classmethod
    def find(cls, signatures: np.ndarray, cells: sparse.csr_matrix | None, cell_type: np.ndarray) -> Self:
        """`signatures` is types x genes. The cells say only how a state differs from its type."""
        n_types, shares = len(signatures), shares_of(signatures).astype(np.float32)
        if cells is None:
            return cls(np.arange(n_types), shares, None, np.empty(0, int))
        has_counts = sums_along(cells, 1) > 0
        cells, cell_type = cells[has_counts].astype(np.float32), cell_type[has_counts]
        most, state = np.clip(_COMPONENTS_IN_ALL // n_types, 1, _MOST_STATES), np.empty(len(cell_type), int)
        owners: list[int] = []
        for number in range(n_types):
            own = np.flatnonzero(cell_type == number)
            clusters = _clusters(cells[own], min(most, len(own) // _CELLS_PER_STATE))
            state[own] = len(owners) + clusters
            owners += [number] * (clusters.max(initial=0) + 1)
        owner = np.array(owners)
        types, states = _profiles(cells, state, owner)
        return cls(owner, shares_of(shares[owner] * (states + 1e-12) / (types + 1e-12)), cells, state)

    def cell_profiles(self, genes: np.ndarray) -> np.ndarray:
        """Cells x these genes, as shares."""
        if self.cells is None:
            return np.empty((0, len(genes)), np.float32)
        some = slice(None, None, 1 + len(self.state_of_cell) // _MOST_DENSE_CELLS)
        counts, states = self.cells[some][:, genes].toarray(), shares_of(self.profiles[:, genes])
        return shares_of(counts + _BORROWED_DEPTH * np.median(counts.sum(axis=1)) * states[self.state_of_cell[some]])

    def resolution(self, genes: np.ndarray) -> float:
        """The share that one count makes of these genes in the reference's cells. Without the cells, a type's least
        share is taken for one count of its own."""
        if self.cells is not None:
            return 1 / max(float(self.cells[:, genes].sum()), 1)
        shares = shares_of(self.profiles[:, genes])
        return 1 / float((1 / shares.min(axis=1, where=shares > _NO_SHARE, initial=1)).sum())

    def without(self, is_held_out: np.ndarray) -> np.ndarray:
        """The profiles that the other cells give. A state that they lack keeps its own."""
        assert self.cells is not None
        states = _profiles(self.cells[~is_held_out], self.state_of_cell[~is_held_out], self.owner)[1]
        is_left = np.bincount(self.state_of_cell[~is_held_out], minlength=len(self.owner)) > 0
        return np.where(is_left[:, None], states, self.profiles)


def _clusters(cells: sparse.csr_matrix, n_clusters: int) -> np.ndarray:
    if n_clusters < 2:
        return np.zeros(cells.shape[0], int)
    from sklearn.cluster import KMeans  # slow to import, and a table of signatures does without

    roots = np.sqrt(shares_of(cells.toarray()))
    roots -= roots.mean(axis=0)
    variances, directions = np.linalg.eigh(roots @ roots.T)
    places = (directions[:, -_DIRECTIONS:] * np.sqrt(variances[-_DIRECTIONS:].clip(0))).round(5)
    n_clusters = min(n_clusters, len(np.unique(places, axis=0)))
    return np.unique(KMeans(n_clusters, n_init=2, random_state=0).fit_predict(places), return_inverse=True)[1]


def _profiles(cells: sparse.csr_matrix, state: np.ndarray, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each state, its type's profile and its own."""
    members = sparse.csr_matrix(
        (np.ones(len(state), np.float32), (state, np.arange(len(state)))), (len(owner), len(state))
    )
    sums, n_cells = (members @ cells).toarray(), np.bincount(state, minlength=len(owner))
    by_type = np.eye(owner.max() + 1, dtype=np.float32)[owner].T
    types = shares_of(shrunk_types(by_type @ sums, by_type @ n_cells))[owner]
    states, is_split = types.copy(), np.bincount(owner)[owner] > 1
    if is_split.any():
        states[is_split] = shares_of(shrunk(sums[is_split], n_cells[is_split], types[is_split]))
    return types, states

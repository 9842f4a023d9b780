"""A few cells of each type for the self-test, with the signatures that all the other cells give."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy import sparse

from spotatlas.core.files import atomic
from spotatlas.core.reading import reading_back

_CELLS_PER_TYPE, _CELLS_FOR_STATES = 60, 4000
_NO_COUNTS = 1e-9  # what rounding leaves of a subtraction


@dataclass(frozen=True)
class HeldOutCells:
    counts: sparse.csr_matrix
    cell_type: np.ndarray  # each cell's, as a number
    others_means: np.ndarray  # types x genes

    @classmethod
    def of(cls, counts: sparse.csr_matrix, cell_type: np.ndarray, means: np.ndarray, n_cells: np.ndarray) -> Self:
        """`means` and `n_cells` are of all cells. A type with a single cell has no other to stand for it."""
        members = sparse.csr_matrix(cell_type == np.arange(len(means))[:, None], dtype=float)
        n_others = n_cells - np.bincount(cell_type, minlength=len(means))
        others = (means * n_cells[:, None] - (members @ counts).toarray()).clip(0) / n_others.clip(1)[:, None]
        return cls(counts, cell_type, np.where(n_others[:, None] > 0, others, means))

    def save(self, path: Path) -> None:
        parts = self.counts.data, self.counts.indices, self.counts.indptr
        with atomic(path) as partial:
            np.savez(partial, *parts, self.cell_type, self.others_means)

    @classmethod
    def load(cls, path: Path) -> Self:
        with reading_back(path), path.open("rb") as stream, np.load(stream) as stored:
            *parts, cell_type, means = stored.values()
            return cls(sparse.csr_matrix(tuple(parts), (len(cell_type), means.shape[1])), cell_type, means)

    def means(self) -> np.ndarray:
        """Types x genes, of the held-out cells."""
        members = self.cell_type == np.arange(len(self.others_means))[:, None]
        return members @ self.counts / members.sum(axis=1, keepdims=True)

    def lacks_others(self) -> np.ndarray:
        """For each type, whether no other cell of it has counts in these genes."""
        return (self.others_means == self.means()).all(axis=1) | (self.others_means.sum(axis=1) < _NO_COUNTS)

    def with_genes(self, columns: np.ndarray) -> Self:
        return type(self)(self.counts[:, columns], self.cell_type, self.others_means[:, columns])


def choose_held_out(cell_type: np.ndarray, *, for_states: bool = False) -> np.ndarray:
    """Ascending positions of at most a third of each type's cells, and at least one.

    The tuned priors find a type's states in these cells and hold them out in turn, so they take more.
    """
    rng = np.random.default_rng(0)
    of_type = [np.flatnonzero(cell_type == number) for number in np.unique(cell_type)]
    most = np.clip(_CELLS_FOR_STATES // len(of_type), _CELLS_PER_TYPE, 4 * _CELLS_PER_TYPE)
    sizes = [most if for_states else np.clip(len(own) // 3, 1, _CELLS_PER_TYPE) for own in of_type]
    return np.sort(np.concatenate([rng.permutation(own)[:size] for own, size in zip(of_type, sizes, strict=True)]))

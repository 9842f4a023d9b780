"""In which order the genes are kept, and how many of them densely."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from spotatlas.core.compiled import compiled
from spotatlas.engine.kernels.sweep import TILE_GENES

_DENSE_FROM = 0.25  # in sparse counts, a tile of genes with this share of non-zeros is quicker in the table
_USUAL_ALPHA = 10


class SparseRows(Protocol):
    """Rows in CSR form, with no explicit zeros, as scipy holds them."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray


@dataclass(frozen=True)
class GeneTally:
    n_spots: int
    sums: np.ndarray  # each gene's total, and its number of non-zeros

    @classmethod
    def of(cls, blocks: Iterable[SparseRows], n_genes: int) -> Self:
        n_spots, sums = 0, np.zeros((n_genes, 2), np.int64)
        for block in blocks:
            _tally(*as_int32(block), sums)
            n_spots += len(block.indptr) - 1
        return cls(n_spots, sums)

    def __add__(self, other: Self) -> Self:
        return type(self)(self.n_spots + other.n_spots, self.sums + other.sums)

    @property
    def mean(self) -> np.ndarray:
        return self.sums[:, 0] / max(1, self.n_spots)

    @property
    def density(self) -> np.ndarray:
        return self.sums[:, 1] / max(1, self.n_spots)


def as_int32(block: SparseRows) -> tuple[np.ndarray, np.ndarray]:
    """Its genes and counts, in the one type for which the loops are compiled."""
    return np.asarray(block.indices, np.int32), np.asarray(block.data, np.int32)


@compiled
def _tally(genes: np.ndarray, counts: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(genes)):
        sums[genes[i], 0] += counts[i]
        sums[genes[i], 1] += 1


@dataclass(frozen=True)
class GeneLayout:
    order: np.ndarray  # the genes that matter most to a spot's gradient come first
    importance: np.ndarray  # of each tile of genes
    dense_tiles: int

    @property
    def is_sparse(self) -> bool:
        return self.dense_tiles < len(self.importance)

    @classmethod
    def dense(cls, tally: GeneTally, signatures: np.ndarray) -> Self:
        """A gene matters by its leverage: the share of some direction's information that it holds."""
        mean = tally.mean + 1 / tally.n_spots
        profiles = signatures / signatures.sum(axis=1, keepdims=True, dtype=np.float64).clip(1e-30)
        weighted = profiles * np.sqrt(mean / (1 + mean / _USUAL_ALPHA))[:, None]
        leverage = np.square(np.linalg.qr(weighted).Q).sum(axis=1)
        order, importance = _by_importance(leverage * np.sqrt(1 + 1 / mean))  # a rare gene's chance counts add noise
        return cls(order, importance, len(importance))

    @classmethod
    def sparse(cls, tally: GeneTally) -> Self:
        """Only zeros are sampled, whose terms are as large as the square of the mean."""
        order, importance = _by_importance(np.square(tally.mean + 1 / tally.n_spots))
        return cls(order, importance, max(1, int((_tiled(tally.density[order]).mean(axis=1) > _DENSE_FROM).sum())))


def _by_importance(of_genes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(-of_genes, kind="stable")
    return order, np.linalg.norm(_tiled(of_genes[order]), axis=1)


def _tiled(values: np.ndarray) -> np.ndarray:
    return np.pad(values, (0, -len(values) % TILE_GENES)).reshape(-1, TILE_GENES)

"""Which genes and spots a step reads, where it does not read them all."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spotatlas.engine.kernels.counts import Counts
from spotatlas.engine.kernels.sweep import Part

_DENSE_TILES, _TILES_PER_TYPE = 4, 1 / 8
_ZERO_TILES = 1  # the terms of zeros hardly differ from their closed form
_EVEN_SHARE = 0.3  # of the chances goes to all tiles alike, as importance is only a guess
_LONGEST_STRIDE, _LEAST_IN_SECTION, _LEAST_IN_ALL = 128, 48, 96
_WORTHWHILE = 0.3  # two samples of this share together cost about half of a pass
# Below this, a pass costs less than the rest of a step. CUDA's is an estimate.
_LEAST_ENTRIES = {"cpu": 4e6, "cuda": 1e9}


@dataclass(frozen=True)
class Sampling:
    """The first tiles of genes are read for all spots. Of the others, the spots' gradients come from a sample of the
    tiles, and the genes' from a sample of the spots. Both samples grow with `multiple`."""

    counts: Counts
    n_types: int
    multiple: int = 1

    @cached_property
    def _chances(self) -> np.ndarray:
        """Of each tile to be read in a step."""
        importance, held = self.counts.layout.importance, self.counts.layout.dense_tiles
        if self.counts.layout.is_sparse:
            return np.append(np.ones(held), _in_proportion(importance[held:], _ZERO_TILES * self.multiple))
        n_tiles = max(_DENSE_TILES, round(_TILES_PER_TYPE * self.n_types))
        return _in_proportion(importance, n_tiles * self.multiple)

    @cached_property
    def _strides(self) -> np.ndarray:
        sizes = np.diff(self.counts.starts)
        longest = np.minimum(sizes // _LEAST_IN_SECTION, min(_LONGEST_STRIDE, sizes.sum() // _LEAST_IN_ALL))
        return np.maximum(1, longest // self.multiple)

    @cached_property
    def saves_time(self) -> bool:
        if len(self.counts.table) * self.counts.n_genes < _LEAST_ENTRIES[self.counts.device.type]:
            return False
        spots = np.average(1 / self._strides, weights=np.diff(self.counts.starts))
        return bool(self._chances.mean() + spots < _WORTHWHILE)

    @cached_property
    def _n_always(self) -> int:
        return int((self._chances == 1).cumprod().sum())

    @cached_property
    def always(self) -> Part:
        spots, tiles, weights = self.counts.whole
        return Part(spots, tiles[: self._n_always], weights[: self._n_always])

    @cached_property
    def others(self) -> Part:
        spots, tiles, weights = self.counts.whole
        return Part(spots, tiles[self._n_always :], weights[self._n_always :])

    def draw(self, generator: np.random.Generator) -> tuple[Part, Part]:
        """Two unbiased samples of `others`: some tiles for all spots, and all tiles for some spots."""
        (spots, tiles, _), chances = self.others, self._chances[self._n_always :]
        reached = np.floor(np.append(0, chances.cumsum()) + generator.random())  # evenly over the order of importance
        chosen = np.diff(reached) > 0
        offsets, sizes = generator.integers(self._strides), spots[:, 1]
        strided = np.column_stack([spots[:, 0] + offsets, -((offsets - sizes) // self._strides), self._strides])
        return Part(spots, tiles[chosen], (1 / chances[chosen]).astype(np.float32)), self.others._replace(spots=strided)


def _in_proportion(importance: np.ndarray, total: int) -> np.ndarray:
    """Chances that add up to `total`, with none above 1. `importance` is in falling order."""
    if total >= len(importance):
        return np.ones(len(importance))
    shares = (1 - _EVEN_SHARE) * importance / importance.sum() + _EVEN_SHARE / len(importance)
    certain = 0
    while (total - certain) * shares[certain] >= shares[certain:].sum():
        certain += 1
    return np.append(np.ones(certain), (total - certain) * shares[certain:] / shares[certain:].sum())

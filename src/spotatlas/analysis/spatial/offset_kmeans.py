"""k-means in which every section has an offset of its own, so that the clusters do not follow the donor."""

import numpy as np
from scipy import sparse
from sklearn.cluster import kmeans_plusplus

_STARTS, _MOST_ROUNDS = 3, 25
_SETTLED = 0.005  # the share of spots that still move


class OffsetKMeans:
    """A spot is its cluster's centre plus its section's offset. The offset is what the clusters leave unexplained, so
    a section may still be mostly of one cluster."""

    def __init__(self, values: np.ndarray, section: np.ndarray) -> None:
        self._section = np.unique(section, return_inverse=True)[1]
        self._sizes, spots = np.bincount(self._section)[:, None], np.arange(len(values))
        means = sparse.csr_matrix((np.ones(len(spots)), (self._section, spots))) @ values / self._sizes
        self._centred = (values - means[self._section]).astype(np.float32)

    def learn(self, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
        """The centres of the best of a few starts."""
        number, seeds = min(n_clusters, len(self._centred)), rng.integers(2**31, size=_STARTS)
        starts = (kmeans_plusplus(self._centred, number, random_state=seed)[0] for seed in seeds)
        return min((self._settle(start, learns=True) for start in starts), key=lambda each: each[2])[1]

    def assign(self, centres: np.ndarray) -> np.ndarray:
        return self._settle(centres, learns=False)[0]

    def _settle(self, centres: np.ndarray, *, learns: bool) -> tuple[np.ndarray, np.ndarray, float]:
        """Lloyd's rounds. Returns each spot's cluster, the centres and the squared error."""
        values, section, n_clusters = self._centred, self._section, len(centres)
        found, expected = np.full(len(values), -1), np.zeros((len(self._sizes), values.shape[1]), np.float32)
        for _ in range(_MOST_ROUNDS):
            # `expected` is the mean centre of each section's spots, which centring took away.
            by_section = expected @ centres.T - (centres**2).sum(axis=1) / 2
            before, found = found, np.argmax(values @ centres.T + by_section[section], axis=1)
            table = np.bincount(section * n_clusters + found, minlength=by_section.size).reshape(by_section.shape)
            if learns:
                sums = np.eye(n_clusters, dtype=np.float32)[found].T @ values + table.T @ expected
                sizes = table.sum(axis=0)[:, None]
                centres = np.where(sizes > 0, sums / sizes.clip(1), centres).astype(np.float32)
            expected = (table @ centres / self._sizes).astype(np.float32)
            if np.count_nonzero(before != found) <= _SETTLED * len(found):
                break
        return found, centres, float(np.sum((values + expected[section] - centres[found]) ** 2))

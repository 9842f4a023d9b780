"""RNA of a type in spots that hold none of its cells.

Some has leaked from the spots around. Some is only taken for that type's, in all spots alike. Both show as a level
below which a type never falls, although a type that is not everywhere must be absent from some spots.
"""

import numpy as np
from scipy.ndimage import gaussian_filter

from spotatlas.model.tuned.likelihood import shares_of

_CELLS_TOUCHED = 12  # by a spot, usually. With these, a type of share p is absent from (1 - p)^12 of the spots or more
_SYMMETRIC = 0.38  # (median - 10th percentile) / (98th - 10th) of a normal distribution
_KEPT = 0.05  # of a type's share, however much is taken for stray
_HIGHEST_FLOOR = 0.05  # a type that never falls below that is really everywhere
_LEAST_SPOTS = 50
_REACH, _FAR_SHARE, _LARGEST_GRID = 4, 0.5, 256  # leaked RNA travels some 4 spots, or half of it anywhere


def sureness(n_spots: int) -> float:
    """The weight of what so many spots say of the whole tissue."""
    return max(0, 1 - (_LEAST_SPOTS / n_spots) ** 2)


def _floor_of(values: np.ndarray, n_cells: float, shares: np.ndarray | None = None) -> np.ndarray:
    """For each type, the median of `values` in the spots from which it must be absent.

    A floor shows as a heap at the low end. A type whose values are symmetric is really everywhere, and has none.
    `n_cells` is the least that a spot is known to hold.
    """
    ranked = np.sort(values, axis=0)
    low, middle, high = ranked[(np.array([0.1, 0.5, 0.98]) * len(ranked)).astype(int)]
    is_heaped = np.clip(2 * (1 - (middle - low) / (high - low + 1e-9) / _SYMMETRIC), 0, 1)
    absent = (1 - (values if shares is None else shares).mean(axis=0)) ** max(_CELLS_TOUCHED, n_cells)
    medians = ranked[(absent / 2 * len(ranked)).astype(int), np.arange(len(absent))]
    return (sureness(len(values)) * is_heaped * medians).astype(np.float32)


def type_floor(shares: np.ndarray, n_cells: float) -> np.ndarray:
    """The share that is taken for each type in all spots alike."""
    return _floor_of(shares, n_cells).clip(max=_HIGHEST_FLOOR)


def without_floor(shares: np.ndarray, floor: np.ndarray) -> np.ndarray:
    return shares_of(np.maximum(shares - floor, np.float32(_KEPT) * shares))


def surroundings(counts: np.ndarray, places: np.ndarray, pitch: float | None) -> np.ndarray:
    """For the spots of one section, the mean of `counts` in the spots from which RNA may leak into each."""
    far = counts.mean(axis=0)
    if not pitch:
        return np.broadcast_to(far, counts.shape)
    places = places - places.min(axis=0)
    width = max(_REACH * pitch / 2, places.max() / _LARGEST_GRID)
    cell = tuple(np.round(places / width).astype(int).T)
    shape = tuple(each.max() + 1 for each in cell)
    flat = np.ravel_multi_index(cell, shape)

    def blurred(values: np.ndarray | None) -> np.ndarray:
        sums = np.bincount(flat, values, shape[0] * shape[1]).astype(np.float32).reshape(shape)
        return gaussian_filter(sums, _REACH * pitch / width, mode="constant").ravel()[flat]

    near = np.array([blurred(column) for column in counts.T]).T / blurred(None)[:, None]
    return (1 - _FAR_SHARE) * near + _FAR_SHARE * far


def leak_of(counts: np.ndarray, around: np.ndarray, n_cells: float) -> np.ndarray:
    """The share of its surroundings' RNA that a spot picks up. A type's own floor is the leak and more, so this is the
    median of those, with the types weighted by their counts."""
    shares = shares_of(counts)
    floors, weights = _floor_of(counts / around.clip(1e-9), n_cells, shares), shares.mean(axis=0) + 1e-9
    return np.asarray(np.quantile(floors, 0.5, weights=weights, method="inverted_cdf"), np.float32)


def without_leak(counts: np.ndarray, leaked: np.ndarray) -> np.ndarray:
    return np.maximum(counts - leaked, np.float32(_KEPT) * counts)

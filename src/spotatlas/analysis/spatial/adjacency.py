"""Which spots touch."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from spotatlas.core.places import spot_pitch

_REACH = 1.6  # spot distances: the 6 spots around one on Visium, and the 8 on a square grid


def touching_spots(coordinates: np.ndarray) -> sparse.csr_matrix:
    """Spots x spots. A row averages over the spots that touch that one, and is empty if none does."""
    n_spots, reach = len(coordinates), _REACH * (spot_pitch(coordinates) or 0)
    nearest = KDTree(coordinates).query(coordinates, k=9, distance_upper_bound=reach)[1]
    spot, place = np.nonzero((nearest < n_spots) & (nearest != np.arange(n_spots)[:, None]))
    weights = (1 / np.bincount(spot)[spot]).astype(np.float32)
    return sparse.csr_matrix((weights, (spot, nearest[spot, place])), shape=(n_spots, n_spots))


def neighbourhood_means(values: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Spots x maps: the mean over each spot and those that touch it."""
    touching = touching_spots(coordinates)
    n_around = touching.getnnz(axis=1)[:, None].astype(np.float32)
    return (values + n_around * (touching @ values)) / (1 + n_around)

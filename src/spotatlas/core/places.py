"""Points in a plane."""

import numpy as np
from scipy.spatial import KDTree


def distinct_places(coordinates: np.ndarray) -> np.ndarray:
    """Sorted by x and then y. As complex numbers, since NumPy sorts rows many times more slowly."""
    places = np.sort(np.ascontiguousarray(coordinates, float).view(complex).ravel())
    return places[np.append(True, places[1:] != places[:-1])[: len(places)]].view(float).reshape(-1, 2)


def spot_pitch(coordinates: np.ndarray) -> float | None:
    """The usual distance to the nearest spot, or None if all lie in one place."""
    places = distinct_places(coordinates)
    return float(np.median(KDTree(places).query(places, k=2)[0][:, 1])) if len(places) > 1 else None

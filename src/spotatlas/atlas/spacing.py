"""How far apart spots lie."""

import numpy as np
from scipy.spatial import KDTree


def spot_pitch(coordinates: np.ndarray) -> float | None:
    """The usual distance to the nearest spot, or None if all lie in one place."""
    # As complex numbers, since NumPy sorts rows many times more slowly.
    places = np.unique(np.ascontiguousarray(coordinates, float).view(complex)).view(float).reshape(-1, 2)
    return float(np.median(KDTree(places).query(places, k=2)[0][:, 1])) if len(places) > 1 else None

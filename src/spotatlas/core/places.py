"""Points in a plane."""

import numpy as np


def distinct_places(coordinates: np.ndarray) -> np.ndarray:
    """Sorted by x and then y. As complex numbers, since NumPy sorts rows many times more slowly."""
    return np.unique(np.ascontiguousarray(coordinates, float).view(complex)).view(float).reshape(-1, 2)

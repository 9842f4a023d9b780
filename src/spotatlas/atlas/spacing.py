"""How far apart spots lie."""

import numpy as np
from scipy.spatial import KDTree

from spotatlas.core.places import distinct_places


def spot_pitch(coordinates: np.ndarray) -> float | None:
    """The usual distance to the nearest spot, or None if all lie in one place."""
    places = distinct_places(coordinates)
    return float(np.median(KDTree(places).query(places, k=2)[0][:, 1])) if len(places) > 1 else None

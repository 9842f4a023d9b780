"""The cells of the self-test's spots."""

import numpy as np

_LEAST_SPOTS, _SPOTS_PER_TYPE, _TYPES_PER_SPOT = 300, 25, 4
_MOST_CELLS = 100


def known_mixtures(n_types: int, cells_per_spot: float, rng: np.random.Generator) -> np.ndarray:
    """Cells by spot and type. Every type leads as many spots as any other, and is absent from many."""
    n_spots = max(_LEAST_SPOTS, _SPOTS_PER_TYPE * n_types)
    lead = np.eye(n_types, dtype=int)[np.arange(n_spots) % n_types]
    is_there = (rng.random(lead.shape) < min(0.4, (_TYPES_PER_SPOT - 1) / n_types)) | (lead > 0)
    weights = rng.exponential(size=lead.shape) * is_there
    n_others = rng.poisson(np.clip(cells_per_spot - 1, 0, _MOST_CELLS), n_spots)
    return lead + rng.multinomial(n_others, weights / weights.sum(axis=1, keepdims=True))

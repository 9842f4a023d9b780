"""How far apart the types' signatures are."""

import numpy as np

ALIKE = 0.01  # two signatures of one population may be this far apart


def signature_distances(profiles: np.ndarray) -> np.ndarray:
    """Squared Hellinger distances, types x types."""
    roots = np.sqrt(profiles / profiles.sum(axis=1, keepdims=True, dtype=np.float64).clip(1e-30))
    return (1 - roots @ roots.T).clip(0)

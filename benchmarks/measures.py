"""How answers are compared, and where the real data sets lie."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

DATA = Path(__file__).parents[2] / "shared/data"


def correlation(a: ArrayLike, b: ArrayLike) -> float:
    return float(np.corrcoef(np.ravel(a), np.ravel(b))[0, 1])


def proportions(abundance: ArrayLike) -> np.ndarray:
    return np.asarray(abundance) / np.asarray(abundance).sum(axis=1, keepdims=True)

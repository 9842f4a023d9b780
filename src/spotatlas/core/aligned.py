"""Arrays for loops that work on whole vectors of the processor."""

import numpy as np

_CACHE_LINE = 64  # bytes


def aligned_zeros(n_rows: int, width: int, dtype: type) -> np.ndarray:
    """It starts on a cache line. NumPy's own need not, and vectors that straddle two lines are slower."""
    room: np.ndarray = np.zeros(n_rows * width + _CACHE_LINE, dtype)
    return room[-room.ctypes.data % _CACHE_LINE // room.itemsize :][: n_rows * width].reshape(n_rows, width)

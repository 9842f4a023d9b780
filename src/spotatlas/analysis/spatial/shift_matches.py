"""How well every map of one set matches every map of another, at every shift.

That is thousands of small inverse Fourier transforms, which two matrix products do sooner than an FFT.
"""

import numpy as np
from scipy import fft

from spotatlas.core.compiled import compiled

_ROUNDING = 1e-6  # of a correlation


def count_better_shifts(drawn: np.ndarray, slid: np.ndarray, scales: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each `wanted` pair, the shifts whose match, times the first map's scale there, is at least that of none.

    The first three are maps x rows x columns. Shifts wrap round at the edges. One whose scale is NaN does not count.
    """
    height, width = slid.shape[1:]
    down = fft.ifft(np.eye(height)).astype(np.complex64)
    unit = np.eye(width // 2 + 1)
    across = fft.irfft(np.stack([unit, 1j * unit], axis=1), width).reshape(-1, width).astype(np.float32)
    spectra = np.ascontiguousarray(fft.rfft2(slid).transpose(1, 0, 2), np.complex64)
    counts, rows = np.zeros(wanted.shape, int), np.flatnonzero(wanted.any(axis=1))
    for row, spectrum in zip(rows, fft.rfft2(drawn[rows]).conj().astype(np.complex64), strict=True):
        product = spectra.compress(wanted[row], axis=1)
        product *= spectrum[:, None]
        matches = (down @ product.reshape(height, -1)).view(np.float32).reshape(-1, len(across)) @ across
        counts[row, wanted[row]] = _count(matches.reshape(height, -1, width), scales[row])
    return counts


@compiled
def _count(matches: np.ndarray, scale: np.ndarray) -> np.ndarray:
    height, n_maps, width = matches.shape
    counts = np.zeros(n_maps, np.int64)
    for row in range(height):
        for number in range(n_maps):
            least, found = matches[0, number, 0] * scale[0, 0] - np.float32(_ROUNDING), np.int32(0)
            for column in range(width):
                found = np.int32(found + (matches[row, number, column] * scale[row, column] >= least))
            counts[number] += found
    return counts

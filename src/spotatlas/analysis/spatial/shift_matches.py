"""How well every map of one set matches every map of another, at every shift.

That is thousands of small inverse Fourier transforms, which two matrix products do sooner than an FFT.
"""

import numpy as np
from scipy import fft

from spotatlas.core.compiled import compiled

_ROUNDING = 1e-6  # of a correlation


def count_better_shifts(drawn: np.ndarray, slid: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """For each pair, the shifts whose match, times the first map's scale there, is at least that of no shift.

    All three are maps x rows x columns. Shifts wrap round at the edges, and one whose scale is NaN does not count.
    """
    n_maps, height, width = slid.shape
    down = fft.ifft(np.eye(height)).astype(np.complex64)
    unit = np.eye(width // 2 + 1)
    across = fft.irfft(np.stack([unit, 1j * unit], axis=1), width).reshape(-1, width).astype(np.float32)
    spectra = np.ascontiguousarray(fft.rfft2(slid).transpose(1, 0, 2), np.complex64)
    product, half_way, matches = np.empty_like(spectra), np.empty_like(spectra), np.empty((height, n_maps, width), "f4")
    counts = np.zeros((len(drawn), n_maps), int)
    for spectrum, scale, own in zip(fft.rfft2(drawn).conj(), scales, counts, strict=True):
        np.multiply(spectra, spectrum[:, None], out=product)
        np.matmul(down, product.reshape(height, -1), out=half_way.reshape(height, -1))
        np.matmul(half_way.view(np.float32).reshape(-1, len(across)), across, out=matches.reshape(-1, width))
        _count(matches, scale, own)
    return counts


@compiled
def _count(matches: np.ndarray, scale: np.ndarray, counts: np.ndarray) -> None:
    height, n_maps, width = matches.shape
    for row in range(height):
        for number in range(n_maps):
            least, found = matches[0, number, 0] * scale[0, 0] - np.float32(_ROUNDING), np.int32(0)
            for column in range(width):
                found = np.int32(found + (matches[row, number, column] * scale[row, column] >= least))
            counts[number] += found

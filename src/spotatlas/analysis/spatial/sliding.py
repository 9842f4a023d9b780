"""Whether two maps match better than chance, given how patchy each is. Shuffled spots would lose the patches."""

import numpy as np
from scipy import fft, stats

from spotatlas.atlas.spacing import spot_pitch

_MOST_PIXELS = 128  # along a side
_LEAST_OVERLAP = 0.1
_ROUNDING = 1e-6  # of a correlation


class SlidingMaps:
    """A section's spots as pixels, so that one Fourier transform tries every shift of a map."""

    def __init__(self, coordinates: np.ndarray) -> None:
        pixel = max(spot_pitch(coordinates) or 1, np.ptp(coordinates, axis=0).max() / _MOST_PIXELS)
        places = np.floor((coordinates - coordinates.min(axis=0)) / pixel + 0.25).astype(int)
        self._shape = tuple(fft.next_fast_len(int(side), real=True) for side in places.max(axis=0) + 1)
        self._pixels = np.ravel_multi_index(tuple(places.T), self._shape)
        self._n_spots = self._images(np.ones((len(places), 1)))[0]
        self._tissue = (self._n_spots > 0).astype(np.float32)

    def p_values(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Both are spots x maps. One-sided, for each map of the first and each of the second.

        Shifts are lenient with patches as large as the section, and a t-test with a few small ones. Both must agree.
        """
        drawn, slid = (self._images(values - values.mean(axis=0)) for values in (first, second))
        drawn, slid = _unit(drawn), _unit(slid / self._n_spots.clip(1))
        return np.maximum(self._by_shifts(drawn, slid), self._by_effective_size(drawn, slid))

    def _by_shifts(self, drawn: np.ndarray, slid: np.ndarray) -> np.ndarray:
        """The share of all shifts that match at least as well as none. They wrap round at the edges."""
        overlaps = fft.irfft2(fft.rfft2(drawn**2).conj() * fft.rfft2(self._tissue), self._shape).reshape(len(drawn), -1)
        spectra, p_values = fft.rfft2(slid), np.empty((len(drawn), len(slid)))
        for number, (spectrum, overlap) in enumerate(zip(fft.rfft2(drawn).conj(), overlaps, strict=True)):
            usable = overlap >= _LEAST_OVERLAP * overlap[0]
            matches = fft.irfft2(spectrum * spectra, self._shape, overwrite_x=True).reshape(len(slid), -1)
            matches *= np.where(usable, overlap.clip(1e-30), np.nan) ** -0.5
            p_values[number] = np.count_nonzero(matches >= matches[:, :1] - _ROUNDING, axis=1) / usable.sum()
        return p_values

    def _by_effective_size(self, drawn: np.ndarray, slid: np.ndarray) -> np.ndarray:
        """A t-test of the correlation, with as many independent spots as the two autocorrelations leave."""
        padded = tuple(2 * side for side in self._shape)

        def lagged(images: np.ndarray) -> np.ndarray:
            return fft.irfft2(np.abs(fft.rfft2(images, padded)) ** 2, padded).reshape(len(images), -1)

        first, second, n_pairs = lagged(drawn), lagged(slid), lagged(self._tissue[None]).clip(1)
        squares = np.outer(first[:, 0], second[:, 0]).astype(float).clip(1e-300)
        correlation = np.tensordot(drawn, slid, ((1, 2), (1, 2))) / np.sqrt(squares)
        degrees = (1 / ((first / n_pairs) @ second.T / squares).clip(1 / n_pairs[0, 0]) - 1).clip(0.1)
        return stats.t.sf(correlation * np.sqrt(degrees / (1 - correlation**2).clip(1e-12)), degrees)

    def _images(self, values: np.ndarray) -> np.ndarray:
        n_pixels = int(np.prod(self._shape))
        return np.array([np.bincount(self._pixels, own, n_pixels).reshape(self._shape) for own in values.T])


def _unit(images: np.ndarray) -> np.ndarray:
    """Of length 1 each, so that single precision will do, which halves the time."""
    return (images / np.linalg.norm(images, axis=(1, 2), keepdims=True).clip(1e-300)).astype(np.float32)

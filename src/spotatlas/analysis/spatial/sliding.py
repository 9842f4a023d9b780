"""Whether two maps match better than chance, given how patchy each is. Shuffled spots would lose the patches."""

import numpy as np
from scipy import fft, sparse, special

from spotatlas.analysis.spatial.shift_matches import count_better_shifts
from spotatlas.core.places import spot_pitch

_MOST_PIXELS = 128  # along a side
_LEAST_OVERLAP = 0.1


class SlidingMaps:
    """A section's spots as pixels, so that one Fourier transform tries every shift of a map."""

    def __init__(self, coordinates: np.ndarray) -> None:
        pixel = max(spot_pitch(coordinates) or 1, np.ptp(coordinates, axis=0).max() / _MOST_PIXELS)
        places = np.floor((coordinates - coordinates.min(axis=0)) / pixel + 0.25).astype(int)
        self._shape = tuple(fft.next_fast_len(int(side), real=True) for side in places.max(axis=0) + 1)
        pixels, spots = np.ravel_multi_index(tuple(places.T), self._shape), np.arange(len(places))
        self._pixels = sparse.csr_matrix((np.ones(len(spots)), (pixels, spots)), (np.prod(self._shape), len(spots)))
        self._n_spots = self._images(np.ones((len(places), 1)))[0]
        self._tissue = (self._n_spots > 0).astype(np.float32)

    def p_values(self, first: np.ndarray, second: np.ndarray, excess: np.ndarray) -> np.ndarray:
        """Both are spots x maps. One-sided, for each map of the first and each of the second.

        Shifts are lenient with patches as large as the section, and a t-test with a few small ones. Both must agree.
        `excess` is the part of each pair's match that lies beyond what the null hypothesis allows.
        """
        drawn, slid = (self._images(values - values.mean(axis=0)) for values in (first, second))
        drawn, slid = _unit(drawn), _unit(slid / self._n_spots.clip(1))
        p_values = self._by_effective_size(drawn, slid, excess)
        return np.maximum(p_values, self._by_shifts(drawn, slid, p_values < 0.5))  # the others are no evidence anyway

    def _by_shifts(self, drawn: np.ndarray, slid: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """The share of all shifts that match at least as well as none. They wrap round at the edges."""
        overlaps = fft.irfft2(fft.rfft2(drawn**2).conj() * fft.rfft2(self._tissue), self._shape)
        usable = overlaps >= _LEAST_OVERLAP * overlaps[:, :1, :1]
        scales = 1 / np.sqrt(np.where(usable, overlaps.clip(1e-30), np.nan))
        return count_better_shifts(drawn, slid, scales, wanted) / usable.sum(axis=(1, 2))[:, None]

    def _by_effective_size(self, drawn: np.ndarray, slid: np.ndarray, excess: np.ndarray) -> np.ndarray:
        """A t-test of the correlation, with as many independent spots as the two autocorrelations leave."""
        height, width = self._shape
        # An autocorrelation is the same at opposite lags, so half of them will do, most of which then count twice.
        twice = np.repeat(np.where(np.arange(height), 2, 1).astype(np.float32), 2 * width)

        def lagged(images: np.ndarray) -> np.ndarray:
            power = np.abs(fft.fft(fft.rfft(images, 2 * width, axis=2), 2 * height, axis=1, overwrite_x=True)) ** 2
            return fft.irfft(fft.ihfft(power, axis=1)[:, :height], 2 * width, axis=2).reshape(len(images), -1)

        first, second, n_pairs = lagged(drawn), lagged(slid), lagged(self._tissue[None]).clip(1)
        squares = np.outer(first[:, 0], second[:, 0]).astype(float).clip(1e-300)
        correlation = np.tensordot(drawn, slid, ((1, 2), (1, 2))) / np.sqrt(squares)
        degrees = (1 / ((first * (twice / n_pairs)) @ second.T / squares).clip(1 / n_pairs[0, 0]) - 1).clip(0.1)
        score = correlation * np.sqrt(degrees / (1 - correlation**2).clip(1e-12))
        return special.stdtr(degrees, -score * np.where(score > 0, excess, 1))

    def _images(self, values: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray((self._pixels @ values).T).reshape(-1, *self._shape)


def _unit(images: np.ndarray) -> np.ndarray:
    """Of length 1 each, so that single precision will do, which halves the time."""
    return (images / np.linalg.norm(images, axis=(1, 2), keepdims=True).clip(1e-300)).astype(np.float32)

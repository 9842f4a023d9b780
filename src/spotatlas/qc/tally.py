"""One section's sums over its spots, and the measures of fit that follow from them."""

from typing import Self

import numpy as np
from scipy.special import xlogy

from spotatlas.qc.blocks import SpotBlock
from spotatlas.qc.count_sweep import sweep_counts

BINS_PER_DECADE, DECADES = 10, 4  # of the histogram of log10(1 + counts)
_N_BINS = BINS_PER_DECADE * DECADES
_PLOTTED_SPOTS, _PLOTTED_AT_ONCE = 100, 16
_CACHED_ENTRIES = 2**16
_TINY = np.finfo(np.float32).tiny
_LEAST_SPOTS = 30  # with fewer, `explained` is mostly noise


class Tally:
    def __init__(self, n_spots: int, n_types: int, n_genes: int) -> None:
        self.by_type = np.zeros((n_types, n_genes))  # observed counts, shared out in the model's proportions
        self.histogram = np.zeros((_N_BINS, _N_BINS), np.int64)  # observed x expected
        self._observed, self._expected, self._from_cells, self._from_background = np.zeros((4, n_genes))
        self._log_likelihood = self._best_log_likelihood = self._unknown = 0.0
        self._moments = np.zeros((3, 3))
        self._n_spots = n_spots

    @classmethod
    def of(cls, block: SpotBlock, n_spots: int, n_types: int) -> Self:
        """Of one block, in a section of `n_spots`."""
        tally, swept = cls(n_spots, n_types, block.profiles.shape[1]), sweep_counts(block)
        tally.by_type, tally._observed, totals = swept.by_type[:n_types], swept.by_gene, swept.by_spot
        tally._unknown = swept.by_type[n_types:].sum(dtype=float)
        abundance, profiles, background = (
            each.astype(float) for each in (block.abundance, block.profiles, block.background)
        )
        tally._from_cells = block.detection @ abundance @ profiles
        tally._from_background = block.detection.sum(dtype=float) * background

        # Multinomial, so that a spot's depth explains nothing.
        values, rate_sums = block.counts.data, abundance @ profiles.sum(axis=1) + background.sum() + _TINY
        depths = totals / rate_sums
        tally._expected = depths @ abundance @ profiles + depths.sum() * background
        tally._log_likelihood = _sum_x_log(values, swept.rates) - xlogy(totals, rate_sums).sum()
        repeated = values.compress(values > 1)
        tally._best_log_likelihood = _sum_x_log(repeated, repeated) - xlogy(totals, totals).sum()

        plotted = np.flatnonzero(block.rows % -(-n_spots // _PLOTTED_SPOTS) == 0)
        for start in range(0, len(plotted), _PLOTTED_AT_ONCE):
            tally._compare(block.of_spots(plotted[start : start + _PLOTTED_AT_ONCE]))
        return tally

    def add(self, other: Self) -> None:
        for name in vars(self).keys() - {"_n_spots"}:
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def _compare(self, block: SpotBlock) -> None:
        """Most observed counts are zeros, which add nothing to a sum, and lie in the histogram's first row."""
        counts, expected = block.counts, np.log10(1 + block.expected())
        places = np.repeat(np.arange(len(expected)) * counts.shape[1], np.diff(counts.indptr)) + counts.indices
        observed, expected = np.log10(1 + counts.data.astype(np.float32)), expected.ravel()
        x, y = observed.astype(float), expected.astype(float)
        both, sums = x @ y[places], (x.sum(), y.sum())
        self._moments += [[x @ x, both, sums[0]], [both, y @ y, sums[1]], [*sums, len(y)]]
        row, bins = (np.minimum(logs * BINS_PER_DECADE, _N_BINS - 1).astype(np.intp) for logs in (observed, expected))
        bins[places] += row * _N_BINS
        self.histogram += np.bincount(bins, minlength=_N_BINS**2).reshape(_N_BINS, _N_BINS)

    def measures(self, *, background_is_leak: bool = False) -> dict[str, float]:
        """Leaked RNA has the types' own profiles, so it explains counts. A background that is free by gene does not."""
        total, accounted = self._observed.sum(), self._from_cells + background_is_leak * self._from_background
        uniform = xlogy(self._observed, self._observed / total).sum()  # if all spots had the section's mean profile
        # That profile has each gene's level right, so the model is granted the same, and only the pattern counts.
        levelled = self._log_likelihood + xlogy(self._observed, self._observed / self._expected.clip(1e-30)).sum()
        room = self._best_log_likelihood - uniform
        is_measurable = self._n_spots >= _LEAST_SPOTS and room > 0
        surplus = self._observed - accounted - 3 * np.sqrt(accounted)
        mean = self._moments[2, :2] / self._moments[2, 2]
        covariance = self._moments[:2, :2] / self._moments[2, 2] - np.outer(mean, mean)
        spread = np.sqrt(abs(covariance.diagonal().prod()))
        return {
            "reconstruction_r": covariance[0, 1] / spread if spread > 0 else np.nan,
            "background": 1 - (self.by_type.sum() + self._unknown) / total,
            "surplus": surplus.clip(0).sum() / total,
            "explained": (levelled - uniform) / room if is_measurable else np.nan,
        }


def _sum_x_log(x: np.ndarray, y: np.ndarray) -> float:
    total = 0.0
    for start in range(0, len(x), _CACHED_ENTRIES):
        logs = y[start : start + _CACHED_ENTRIES].astype(np.float32)
        np.log(np.maximum(logs, _TINY, out=logs), out=logs)
        logs *= x[start : start + _CACHED_ENTRIES].astype(np.float32)
        total += float(logs.sum())
    return total

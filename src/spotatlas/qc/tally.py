"""One section's sums over its spots, and the measures of fit that follow from them."""

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from spotatlas.qc.blocks import SpotBlock

BINS_PER_DECADE, DECADES = 10, 4  # of the histogram of log10(1 + counts)
_N_BINS = BINS_PER_DECADE * DECADES
_PLOTTED_SPOTS = 100
_LEAST_SPOTS = 30  # with fewer, `explained` is mostly noise


class Tally:
    def __init__(self, n_spots: int, n_types: int, n_genes: int) -> None:
        self.by_type = np.zeros((n_types, n_genes))  # observed counts, shared out in the model's proportions
        self.histogram = np.zeros((_N_BINS, _N_BINS), np.int64)  # observed x expected
        self._observed, self._expected, self._from_cells = np.zeros((3, n_genes))
        self._log_likelihood = self._best_log_likelihood = 0.0
        self._moments = np.zeros((3, 3))
        self._n_spots, self._stride = n_spots, -(-n_spots // _PLOTTED_SPOTS)

    def add(self, block: SpotBlock) -> None:
        counts, rates = block.counts, block.rates()
        values = counts.data.astype(np.float32)
        spot = np.repeat(np.arange(len(rates)), np.diff(counts.indptr))
        seen = rates[spot, counts.indices]
        ratios = sparse.csr_matrix((values / seen, counts.indices, counts.indptr), counts.shape)
        self.by_type += (ratios.T @ block.abundance).T * block.profiles
        self._observed += np.bincount(counts.indices, values, counts.shape[1])
        self._from_cells += block.detection @ block.abundance @ block.profiles

        # Multinomial, so that a spot's depth explains nothing.
        totals, rate_sums = np.bincount(spot, values, len(rates)), rates.sum(axis=1)
        self._expected += (totals / rate_sums).astype(np.float32) @ rates
        self._log_likelihood += _sum_x_log(values, seen) - _sum_x_log(totals, rate_sums)
        self._best_log_likelihood += _sum_x_log(values, values) - _sum_x_log(totals, totals)

        plotted = block.rows % self._stride == 0
        self._compare(counts[plotted].toarray(), rates[plotted] * block.detection[plotted, None])

    def _compare(self, observed: np.ndarray, expected: np.ndarray) -> None:
        logs = np.log10(1 + np.stack([observed.ravel(), expected.ravel()], dtype=np.float32))
        terms = np.vstack([logs, np.ones(logs.shape[1])])
        self._moments += terms @ terms.T
        row, column = np.minimum(logs * BINS_PER_DECADE, _N_BINS - 1).astype(np.int32)
        self.histogram += np.bincount(row * _N_BINS + column, minlength=_N_BINS**2).reshape(_N_BINS, _N_BINS)

    def measures(self) -> dict[str, float]:
        total = self._observed.sum()
        uniform = xlogy(self._observed, self._observed / total).sum()  # if all spots had the section's mean profile
        # That profile has each gene's level right, so the model is granted the same, and only the pattern counts.
        levelled = self._log_likelihood + xlogy(self._observed, self._observed / self._expected.clip(1e-30)).sum()
        room = self._best_log_likelihood - uniform
        is_measurable = self._n_spots >= _LEAST_SPOTS and room > 0
        surplus = self._observed - self._from_cells - 3 * np.sqrt(self._from_cells)
        mean = self._moments[2, :2] / self._moments[2, 2]
        covariance = self._moments[:2, :2] / self._moments[2, 2] - np.outer(mean, mean)
        spread = np.sqrt(abs(covariance.diagonal().prod()))
        return {
            "reconstruction_r": covariance[0, 1] / spread if spread > 0 else np.nan,
            "background": 1 - self.by_type.sum() / total,
            "surplus": surplus.clip(0).sum() / total,
            "explained": (levelled - uniform) / room if is_measurable else np.nan,
        }


def _sum_x_log(x: np.ndarray, y: np.ndarray) -> float:
    return float((x * np.log(np.maximum(y, np.finfo(np.float32).tiny))).sum(dtype=np.float64))

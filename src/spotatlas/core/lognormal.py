"""A log-normal distribution, held as arrays."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np


class LogNormal(NamedTuple):
    """The posterior of one site. Its summaries have closed forms, so nothing is sampled."""

    loc: np.ndarray
    scale: np.ndarray

    def mean(self) -> np.ndarray:
        return np.exp(self.loc + self.scale**2 / 2)

    def std(self) -> np.ndarray:
        return self.mean() * np.sqrt(np.expm1(self.scale**2))

    def quantile(self, probability: float) -> np.ndarray:
        return np.exp(self.loc + self.scale * NormalDist().inv_cdf(probability))

    def rows(self, index: np.ndarray | slice) -> "LogNormal":
        return LogNormal(self.loc[index], self.scale[index])

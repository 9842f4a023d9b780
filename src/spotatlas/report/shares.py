"""Each spot's proportions and intervals, rounded once, to exactly the digits that the page shows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from spotatlas.atlas.format import abundance_key, storage_keys
from spotatlas.atlas.reader import AtlasFile

TENTHS_BELOW = 100  # in thousandths: a share under 10% has a decimal
_SHAPE = (1001, 1001, 1001, 3)


@dataclass(frozen=True)
class Shares:
    """Of one type, or one group of types, in every spot."""

    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray
    presence: np.ndarray | None

    @classmethod
    def of_group(cls, by_spot: Mapping[str, np.ndarray], number: int) -> Self:
        return cls(*(by_spot[f"group_{key}"][:, number] for key in ("proportions", "low", "high", "presence")))

    def at(self, rows: slice) -> "Shares":
        presence = None if self.presence is None else self.presence[rows]
        return Shares(self.estimate[rows], self.low[rows], self.high[rows], presence)


class StoredShares:
    """Reads a type at a time, so that memory does not grow with the types."""

    def __init__(self, atlas: AtlasFile) -> None:
        self._atlas, self._keys, stored = atlas, storage_keys(atlas.cell_types), atlas.keys("obsm")
        self.has_presence, self.is_calibrated = "presence" in stored, "proportions_low" in stored
        self.totals = sum((self._read("cells", key) for key in self._keys), np.zeros(len(atlas.obs)))
        # Without calibrated intervals, the posterior's of the abundance is divided by the spot's total.
        self._abundance = 1 if self.is_calibrated else atlas.values(abundance_key("means")).sum(axis=1)

    def of_type(self, number: int) -> Shares:
        key = self._keys[number]
        if self.is_calibrated:
            low, high = self._read("proportions_low", key), self._read("proportions_high", key)
        else:
            ends = (self._read(abundance_key(end), f"{end}cell_abundance_w_sf_{key}") for end in ("q05", "q95"))
            low, high = ((end / self._abundance).clip(0, 1) for end in ends)
        presence = self._read("presence", key) if self.has_presence else None
        return Shares(self._read("proportions", key), low, high, presence)

    def _read(self, table: str, column: str) -> np.ndarray:
        return self._atlas.read(f"obsm/{table}/{column}")


@dataclass(frozen=True)
class CodedShares:
    """An interval nearly follows from its estimate, so a spot only says which of the usual ones it has.

    A spot's row of `table` is `starts[level] + variant`.
    """

    table: dict[str, np.ndarray]  # `estimate`, `low` and `high` in thousandths, and `presence` from 0 (absent) to 2
    starts: np.ndarray
    level: np.ndarray
    variant: np.ndarray


def thousandths(shares: np.ndarray, tenths_below: int) -> np.ndarray:
    exact = 1000 * np.nan_to_num(shares).astype(np.float64)
    return np.where(exact < tenths_below, np.rint(exact), 10 * np.rint(exact / 10)).astype(np.int64)


def encode(shares: Shares, tenths_below: int, bounds_step: int = 1) -> CodedShares:
    """A `bounds_step` above 1 widens each interval to multiples of so many thousandths."""
    estimate, low, high = (thousandths(each, tenths_below) for each in (shares.estimate, shares.low, shares.high))
    if bounds_step > 1:
        low, high = low // bounds_step * bounds_step, -(-high // bounds_step) * bounds_step
    presence = np.ones_like(estimate) if shares.presence is None else shares.presence.astype(int) + 1
    key_of_spot, keys = pd.factorize(np.ravel_multi_index((estimate, low, high, presence), _SHAPE))
    columns = np.unravel_index(keys, _SHAPE)
    commonest_first = np.lexsort((keys, -np.bincount(key_of_spot), columns[0]))
    table = dict(zip(("estimate", "low", "high", "presence"), np.array(columns)[:, commonest_first], strict=True))
    _, starts, level_of_row = np.unique(table["estimate"], return_index=True, return_inverse=True)
    row_of_key = np.argsort(commonest_first)
    level = level_of_row[row_of_key]
    return CodedShares(table, starts, level[key_of_spot], (row_of_key - starts[level])[key_of_spot])

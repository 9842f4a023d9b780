"""Each spot's proportions and intervals, rounded once, to exactly the digits that the page shows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from spotatlas.atlas.format import INTERVAL_KEYS, storage_keys
from spotatlas.atlas.reader import AtlasFile

TENTHS_BELOW = 100  # in thousandths: a share under 10% has a decimal
_SHAPE = (1001, 1001, 1001, 3)


@dataclass(frozen=True)
class Shares:
    """Of one type, or one group of types, in every spot."""

    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray
    presence: np.ndarray

    @classmethod
    def of_type(cls, atlas: AtlasFile, number: int) -> Self:
        """Read by itself, so that memory does not grow with the types."""
        key = storage_keys(atlas.cell_types)[number]
        return cls(*(atlas.read(f"obsm/{table}/{key}") for table in ("proportions", *INTERVAL_KEYS, "presence")))

    @classmethod
    def of_group(cls, by_spot: Mapping[str, np.ndarray], number: int) -> Self:
        return cls(*(by_spot[f"group_{key}"][:, number] for key in ("proportions", "low", "high", "presence")))

    def at(self, rows: slice) -> "Shares":
        return Shares(self.estimate[rows], self.low[rows], self.high[rows], self.presence[rows])


def total_cells(atlas: AtlasFile) -> np.ndarray:
    """Of each spot. This too reads a type at a time."""
    return sum((atlas.read(f"obsm/cells/{key}") for key in storage_keys(atlas.cell_types)), np.zeros(len(atlas.obs)))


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
    presence = shares.presence.astype(int) + 1
    key_of_spot, keys = pd.factorize(np.ravel_multi_index((estimate, low, high, presence), _SHAPE))
    columns = np.unravel_index(keys, _SHAPE)
    commonest_first = np.lexsort((keys, -np.bincount(key_of_spot), columns[0]))
    table = dict(zip(("estimate", "low", "high", "presence"), np.array(columns)[:, commonest_first], strict=True))
    _, starts, level_of_row = np.unique(table["estimate"], return_index=True, return_inverse=True)
    row_of_key = np.argsort(commonest_first)
    level = level_of_row[row_of_key]
    return CodedShares(table, starts, level[key_of_spot], (row_of_key - starts[level])[key_of_spot])

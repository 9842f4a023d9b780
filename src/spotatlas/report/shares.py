"""Each spot's proportions and intervals, rounded once, to exactly the digits that the page shows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from spotatlas.atlas.format import abundance_key
from spotatlas.atlas.reader import AtlasFile

TENTHS_BELOW = 100  # in thousandths: a share under 10% has a decimal


@dataclass(frozen=True)
class Shares:
    """Spots x types."""

    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray
    presence: np.ndarray | None
    is_calibrated: bool  # if not, the interval is the posterior's of the abundance, over the spot's total

    @classmethod
    def read(cls, atlas: AtlasFile) -> Self:
        def by_type(key: str) -> np.ndarray:
            return np.asfortranarray(atlas.table(key))  # they are used a type at a time

        stored = atlas.keys("obsm")
        presence = by_type("presence") if "presence" in stored else None
        if is_calibrated := "proportions_low" in stored:
            low, high = by_type("proportions_low"), by_type("proportions_high")
        else:
            totals = atlas.values(abundance_key("means")).sum(axis=1, keepdims=True)
            low, high = ((atlas.values(abundance_key(end)) / totals).clip(0, 1) for end in ("q05", "q95"))
        return cls(by_type("proportions"), low, high, presence, is_calibrated)


@dataclass(frozen=True)
class CodedShares:
    """One type's. An interval nearly follows from its estimate, so a spot only says which of the usual ones it has.

    A spot's row of `table` is `starts[level] + variant`.
    """

    table: dict[str, np.ndarray]  # `estimate`, `low` and `high` in thousandths, and `presence` from 0 (absent) to 2
    starts: np.ndarray
    level: np.ndarray
    variant: np.ndarray


def thousandths(shares: np.ndarray, tenths_below: int) -> np.ndarray:
    exact = 1000 * np.nan_to_num(shares).astype(np.float64)
    return np.where(exact < tenths_below, np.rint(exact), 10 * np.rint(exact / 10)).astype(np.int64)


def encode(shares: Shares, cell_type: int, tenths_below: int) -> CodedShares:
    rounded = [thousandths(each[:, cell_type], tenths_below) for each in (shares.estimate, shares.low, shares.high)]
    presence = np.ones_like(rounded[0]) if shares.presence is None else shares.presence[:, cell_type].astype(int) + 1
    shape = (1001, 1001, 1001, 3)
    keys, key_of_spot, uses = np.unique(
        np.ravel_multi_index((*rounded, presence), shape), return_inverse=True, return_counts=True
    )
    columns = np.unravel_index(keys, shape)
    commonest_first = np.lexsort((-uses, columns[0]))
    table = dict(zip(("estimate", "low", "high", "presence"), np.array(columns)[:, commonest_first], strict=True))
    _, starts, level_of_row = np.unique(table["estimate"], return_index=True, return_inverse=True)
    rows = np.argsort(commonest_first)[key_of_spot]
    return CodedShares(table, starts, level_of_row[rows], rows - starts[level_of_row[rows]])

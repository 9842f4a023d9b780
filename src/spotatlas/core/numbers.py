"""Numbers as they are typed into tables, with a decimal point or a decimal comma."""

import re

import numpy as np
import pandas as pd

# How R, pandas, Excel and people write a missing value, in lower case.
MISSING = {"", "?", "na", "n/a", "n.a", "n.a.", "#n/a", "<na>", "nan", "#value!", "#ref!", "#div/0!"}
NOT_GIVEN = MISSING | {"-", "null"}  # for a number. As labels, these two are a receptor's status and a genotype
_MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def is_given(column: pd.Series) -> pd.Series:
    return ~column.str.lower().isin(NOT_GIVEN)


def read_numbers(text: np.ndarray) -> np.ndarray:
    """NaN for what is not a number, and for 1,234 or 1.234 where the other cells leave its meaning in doubt."""
    try:
        return text.astype(float)
    except ValueError:
        cells = text.ravel().tolist()
    numbers = np.array([_number(cell.replace(",", ".")) for cell in cells])
    comma, point = (np.array([mark in cell for cell in cells]) & ~np.isnan(numbers) for mark in ",.")
    doubtful = np.array([bool(_MAY_BE_THOUSANDS.fullmatch(cell)) for cell in cells])
    if not (comma & ~doubtful).any():
        doubtful &= comma
    elif not point.any():
        doubtful[:] = False
    return np.where(doubtful, np.nan, numbers).reshape(text.shape)


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan

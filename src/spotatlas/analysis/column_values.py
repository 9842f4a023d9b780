"""A descriptive column as its author meant it: gaps are gaps, and letter case makes no new group."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from spotatlas.core.numbers import MISSING, is_given, read_numbers

# Not 'ND', which is also a diet.
_GAPS = MISSING | {"unknown", "missing", "not available", "not applicable", "not reported"}
_ALLELES = re.compile(r"(([a-z])/?\2)+", re.IGNORECASE)  # in AA, Aa and aa, the case is the meaning
_SPACING = re.compile(r"(?<=[a-z])[\s_]+|[\s_]+(?=[a-z])|(?<=[a-z])-(?=[a-z])")  # not in 'day -1' or '1_1'
_BEFORE_NUMBER = re.compile(r"(?:^|(?<=[a-z]))[-.#]*0*(?=\d)")  # P-04 is P4, where it is a name


def labels(column: pd.Series, *, of_donors: bool = False) -> pd.Series:
    """As text, with NaN where nothing is given. Each value has its commonest spelling."""
    text = _as_text(column)
    usual = {spelling: group[0] for group in spellings(text, of_donors=of_donors) for spelling in group}
    return text.mask(text.isin(list(usual)), text.map(usual))


def spellings(column: pd.Series, *, of_donors: bool = False) -> list[list[str]]:
    """The values that are written in more than one way, commonest way first."""
    groups: dict[str, list[str]] = {}
    for value in _as_text(column).value_counts(sort=False).sort_values(ascending=False, kind="stable").index:
        if of_donors:
            groups.setdefault(_BEFORE_NUMBER.sub("", _folded(value)), []).append(value)
        else:
            groups.setdefault(value if _ALLELES.fullmatch(value) else _folded(value), []).append(value)
    return [group for group in groups.values() if len(group) > 1]


def donor_labels(column: pd.Series) -> pd.Series:
    """Sections whose donor is '-' or 'none' do not share one."""
    text = labels(column, of_donors=True)
    names = text.fillna("").astype(str) if text.notna().any() else pd.Series("", text.index)
    return text.where(is_given(names) & names.str.lower().ne("none"))


def as_numbers(column: pd.Series) -> pd.Series | None:
    """None unless every value that is given is a number."""
    given = _as_text(column).dropna()
    numbers = read_numbers(given.to_numpy(object))
    if given.empty or not np.isfinite(numbers).all():
        return None
    return pd.Series(numbers, given.index).reindex(column.index)


def stray_text(column: pd.Series) -> list[str]:
    """The values that keep a column of mostly numbers from being one."""
    values = _as_text(column).dropna().unique()
    is_text = ~np.isfinite(read_numbers(values))
    return list(values[is_text]) if 2 * is_text.sum() < len(values) else []


def find_value(wanted: str, values: Iterable[str]) -> str | None:
    values = list(values)
    return wanted if wanted in values else next((each for each in values if _folded(each) == _folded(wanted)), None)


def find_column(wanted: str, columns: Iterable[str]) -> str | None:
    """`donor_id` finds the header `Donor ID`."""
    columns = list(columns)
    alike = (name for name in columns if _bare(name) == _bare(wanted))
    return wanted if wanted in columns else next(alike, None)


def _as_text(column: pd.Series) -> pd.Series:
    def text(value: object) -> str | float:
        written = _as_typed(float(value)) if isinstance(value, float | np.floating) else str(value).strip()
        return np.nan if written.lower() in _GAPS else written

    codes, values = pd.factorize(column)
    return pd.Series(np.array([*map(text, values), np.nan], object)[codes], column.index, name=column.name)


def _as_typed(number: float) -> str:
    """A gap turns whole numbers into floats, and an obs column of float32 turns 0.1 into 0.100000001490116."""
    is_single = abs(number) < 1e6 and float(np.float32(number)) == number
    return f"{float(str(np.float32(number))) if is_single else number:.15g}"


def _folded(value: str) -> str:
    return _SPACING.sub("", value.casefold())


def _bare(name: str) -> str:
    return re.sub(r"[\s_./-]+", "", name).casefold()

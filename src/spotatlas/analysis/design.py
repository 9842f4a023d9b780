"""Which columns are compared, and what counts as a replicate."""

import re
from collections.abc import Iterable

import pandas as pd

from spotatlas.config import Analysis
from spotatlas.core.errors import UserError
from spotatlas.core.messages import choices

_DONOR = re.compile(r"(donor|patient|subject|individual|animal|mouse)([ _.]?id)?", re.IGNORECASE)
_MOST_VALUES = 6


def check_columns(analysis: Analysis, sections: pd.DataFrame, source: str) -> None:
    """Report a misspelt column or value. `sections` has a row for each, and `source` says where they come from."""
    columns = sections.columns.drop("assay", errors="ignore")
    named = {"compare": analysis.compare, "donor": [analysis.donor] if analysis.donor not in (None, "section") else []}
    problems = [
        f"config/config.yaml: analysis.{key} names '{name}', which is not a descriptive column of {source}. "
        f"{choices(str(name), columns)}"
        for key, names in named.items()
        for name in names
        if name not in columns
    ]
    values = {value for name in columns for value in labels(sections[name]).dropna()}
    problems += [
        f"config/config.yaml: analysis.controls names '{name}', which is not a value in {source}. "
        f"{choices(name, sorted(values))}"
        for name in analysis.controls
        if name not in values
    ]
    if problems:
        raise UserError(*problems)


def labels(column: pd.Series) -> pd.Series:
    """As text, with NaN where nothing is given. A gap turns whole numbers into floats, which is undone."""
    text = column.map(lambda value: f"{value:.15g}" if isinstance(value, float) else str(value), na_action="ignore")
    return text.astype(object).mask(text == "")


def donor_column(given: str | None, columns: Iterable[str]) -> str | None:
    if given:
        return None if given == "section" else given
    return next(filter(_DONOR.fullmatch, columns), None)


def compared_columns(given: list[str], sections: pd.DataFrame, donor: str | None) -> list[str]:
    columns = sections.columns.difference(["assay", donor], sort=False)
    return list(dict.fromkeys(given)) or [name for name in columns if 2 <= sections[name].nunique() <= _MOST_VALUES]

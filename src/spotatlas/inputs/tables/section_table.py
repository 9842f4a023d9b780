"""`section_table`: columns that describe the sections, for samples that come without a sheet."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from spotatlas.config.reserved import REFUSED_IN_SHEET
from spotatlas.config.sheet import DEFAULT_ASSAY, NUMBER_COLUMNS, OWN_COLUMNS, with_types
from spotatlas.core.errors import UserError
from spotatlas.core.messages import choices, listing
from spotatlas.core.tables import has_column, read_table

_DECIDE_A_FIT = ["assay", "detection_alpha"]


def read_section_table(path: str, *, section_key: str) -> pd.DataFrame:
    """The table's own columns, by section."""
    optional = [*OWN_COLUMNS[1:], *REFUSED_IN_SHEET]
    key = section_key if has_column(path, section_key) else "section"
    table = read_table(path, required=[key], optional=optional)
    names = table.pop(key)
    table = table.drop(columns=["path", "section"], errors="ignore")
    problems = [
        f"{path}, line {line}: the section has no name. Name it, or delete the row."
        for line in names.index[names == ""]
    ]
    problems += [
        f"{path}, line {line}: section '{name}' is listed more than once. Keep one row for each section."
        for line, name in names[names.duplicated() & names.ne("")].items()
    ]
    problems += [
        f"{path}: the column '{column}' would decide a fit, and this table only describes the sections. Rename it."
        for column in table.columns.intersection(_DECIDE_A_FIT)
    ]
    return with_types(path, table, problems).set_axis(names.rename("section"))


def bare_sheet(sections: Collection[str], path: str = "") -> pd.DataFrame:
    columns = {"section": list(sections), "path": path, "assay": DEFAULT_ASSAY, "image_path": ""}
    return pd.DataFrame(columns | dict.fromkeys(NUMBER_COLUMNS, np.nan))


def described(sheet: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """The sheet with the table's columns, which take the place of its own."""
    columns = {column: table[column].reindex(sheet["section"]).to_numpy() for column in table}
    return sheet.assign(**columns).fillna({"image_path": ""})  # a missing row is for the ingest to report


def check_rows(path: str, rows: Collection[str], *, sections: Collection[str], left_out: Collection[str]) -> list[str]:
    """Every section needs a row. Return a warning about rows that no section has."""
    unused = [name for name in rows if name not in sections]
    if missing := [name for name in sections if name not in rows and name not in left_out]:
        hint = f" {choices(missing[0], unused).replace('It has', 'Its other rows are')}" if unused else ""
        raise UserError(
            f"{path} has no row for the section {listing(missing)}.{hint} Spell the names alike, and give every "
            "section a row, even if its other cells stay empty."
        )
    return [f"{path}: no section is named {listing(unused)}, so those rows are ignored."] if unused else []

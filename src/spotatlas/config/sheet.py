"""The sample sheet. It is read whenever the Snakefile is, so nothing slow is imported here."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spotatlas.config.limits import MAX_SECTIONS
from spotatlas.config.reserved import REFUSED_IN_SHEET, name_clashes
from spotatlas.core.errors import UserError
from spotatlas.core.messages import listing
from spotatlas.core.numbers import is_given, read_numbers
from spotatlas.core.tables import read_table

SheetColumns = dict[str, list[Any]]
DEFAULT_ASSAY = "default"
PRIORS = ["detection_alpha", "cells_per_spot"]
NUMBER_COLUMNS = [*PRIORS, "microns_per_pixel"]
OWN_COLUMNS = ["section", "path", "assay", "image_path", *NUMBER_COLUMNS]
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})([.,][0-9]+)?([eE][-+][0-9]{1,2})?")
_TECHNOLOGY = re.compile(
    r"visium|ffpe|frozen|fresh|fixed|cytassist|probe|poly.?a|slide.?seq|stereo|\d+ ?[uµ]m"
    r"|(?<![a-z])(ff|fxf|hd|sd|st|oct|v\d)(?![a-z])",
    re.IGNORECASE,
)


def read_sheet(path: str | Path) -> pd.DataFrame:
    """One row per section: `OWN_COLUMNS`, with "" or NaN for what is not given, then the descriptive columns."""
    table = read_table(path, required=OWN_COLUMNS[:2], optional=[*OWN_COLUMNS[2:], *REFUSED_IN_SHEET])
    if table.empty:
        raise UserError(f"{path} lists no sections. Add a row for each, below the header.")
    if len(table) > MAX_SECTIONS:
        raise UserError(f"{path} lists {len(table):,} sections, and the limit is {MAX_SECTIONS:,}. Split the atlas.")
    others = list(descriptive(table))
    problems = [
        f"{path}: the column '{column}' would only describe the sections. Did you mean '{own}'? Else rename it."
        for column in others
        for own in get_close_matches(column.lower(), ["image_path", *NUMBER_COLUMNS], cutoff=0.85)
        if own not in table and abs(len(own) - len(column)) <= 1
    ]
    table = table.reindex(columns=[*OWN_COLUMNS, *others], fill_value="")
    if (table["assay"] == "").all():
        table["assay"] = DEFAULT_ASSAY

    problems += [*_name_problems(path, table), *_assay_problems(path, table["assay"])]
    return with_types(path, table, problems).reset_index(drop=True)


def with_types(path: str | Path, text: pd.DataFrame, problems: list[str]) -> pd.DataFrame:
    """Read the numbers and paths of a table of sections. What is wrong with them is raised with the `problems`."""
    others = list(descriptive(text))
    problems = problems + name_clashes(str(path), others)
    problems += [
        f"{path}: the column name '{column}' is taken, since the atlas has its own. Rename the column."
        for column in others
        if column in REFUSED_IN_SHEET
    ]
    table = text.copy()
    for column in text.columns.intersection(NUMBER_COLUMNS):
        table[column] = numbers = read_numbers(text[column].to_numpy())
        problems += [
            f"{path}, line {line}: {column} is '{cell}'. Write a number above 0, such as 20 or 7.5, with no "
            "thousands separator, or leave it empty."
            for line, cell in text[column][is_given(text[column]) & ~(np.isfinite(numbers) & (numbers > 0))].items()
        ]
    if problems:
        raise UserError(*problems)
    if "image_path" in text:
        table["image_path"] = text["image_path"].where(is_given(text["image_path"]), "")
    for column in text.columns.intersection(["path", "image_path"]):
        table[column] = [str(Path.home()) + cell[1:] if cell.startswith("~/") else cell for cell in table[column]]
    for column in others:
        table[column] = numbers_if_plain(text[column])
    return table


def by_section(sheet: SheetColumns | None) -> pd.DataFrame:
    """The sheet as a rule passes it, indexed by section. It is empty if one .h5ad file holds all sections."""
    return pd.DataFrame(sheet or {column: [] for column in OWN_COLUMNS}).set_index("section")


def descriptive(sheet: pd.DataFrame) -> pd.DataFrame:
    """The columns that only describe the sections, and so change no fit."""
    return sheet.drop(columns=OWN_COLUMNS, errors="ignore")


def assay_warnings(sheet: pd.DataFrame) -> list[str]:
    """Warn if the assays are not named like technologies."""
    assays = list(dict.fromkeys(sheet["assay"]))
    # 'FFPE_tumour' and 'FFPE_normal' name the same technology, and so do 'tumour' and 'normal': none.
    technologies = {tuple(match[0].lower() for match in _TECHNOLOGY.finditer(assay)) for assay in assays}
    if len(technologies) == len(assays):
        return []
    return [
        f"The assay column ({listing(assays)}) looks like a condition, not a technology such as FFPE or HD. Assays "
        "are fitted apart, so their abundances cannot be compared. If these are conditions, rename the column."
    ]


def _name_problems(path: str | Path, table: pd.DataFrame) -> list[str]:
    problems = []
    for line, section, location in table[["section", "path"]].itertuples():
        if not section:
            problems.append(f"{path}, line {line}: the section has no name. Name it, or delete the row.")
        elif section.startswith("#"):
            problems.append(
                f"{path}, line {line}: '{section}' may be a name or a comment. Remove the # to use the section, or "
                "put a space after it to leave the section out."
            )
        elif not location:
            problems.append(f"{path}, line {line}: section '{section}' has no path. Give one, or delete the row.")
        elif re.search(r"[\x00-\x1f]", section + location):
            problems.append(f"{path}, line {line}: the name or path holds a line break or a tab. Type it again.")
    problems += [
        f"{path}, lines {', '.join(map(str, lines))}: section '{section}' is listed more than once. Give each "
        "section its own name."
        for section, lines in table.groupby("section", sort=False).groups.items()
        if section and len(lines) > 1
    ]
    return problems


def _assay_problems(path: str | Path, assays: pd.Series) -> list[str]:
    problems = [
        f"{path}, line {line}: the assay is empty, but other rows have one. Fill it in."
        for line in assays.index[assays == ""]
    ]
    for _, spellings in assays.groupby(assays.str.lower().str.replace(r"[\s_-]", "", regex=True)):
        if spellings.nunique() > 1:
            problems.append(
                f"{path}: the assays {listing(spellings.unique())} differ only in spelling, and would be fitted "
                "apart. Spell them alike."
            )
    return problems


def numbers_if_plain(column: pd.Series) -> pd.Series:
    given = column[is_given(column)]
    if given.empty or not all(map(_PLAIN_NUMBER.fullmatch, given)):
        return column
    if np.isnan(read_numbers(given.to_numpy())).any():  # 1,200
        return column
    numbers = pd.to_numeric(given.str.replace(",", "."))
    # Blocks 1.1 and 1.10 are labels.
    return numbers.reindex(column.index) if numbers.nunique() == given.nunique() else column

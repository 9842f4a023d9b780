"""The page is made to be forwarded. It shows only the columns that the config names, and no folder."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import pandas as pd

from spotatlas.analysis.column_values import find_column
from spotatlas.config import Analysis, Report

_SUBFOLDERS = r"(?:/+[^/\s]+)*/+"


def named_columns(columns: Iterable[str], analysis: Analysis, shown: Report) -> list[str]:
    """Those of the sections' columns that the page may hold, in their own order."""
    columns = list(columns)
    names = filter(None, [*analysis.compare, analysis.donor, *analysis.covariates, *shown.columns])
    found = {find_column(name, columns) for name in names}
    return [column for column in columns if column in found]


def folder_hider(sheet: pd.DataFrame, files: Iterable[str]) -> Callable[[str], str]:
    """A function that takes the user's folders out of a message, and keeps only the name of a file.

    A path in the sheet is often named after the patient, so it becomes the name of its section.
    """
    owners = sheet.filter(["path", "image_path"]).stack().droplevel(1)
    owners = owners[owners != ""]
    instead = {path: Path(path).name if Path(path).is_file() else "…" for path in [*files, *owners]}
    instead |= {path: f"[{section}]" for section, path in owners.drop_duplicates(keep=False).items()}
    wholes = {form: words for path, words in instead.items() for form in _forms(path)}
    folders = {str(parent) for form in wholes for parent in Path(form).parents} - {".", "/"}
    # A folder with a plain name such as `A` is one only where a slash or a colon follows.
    whole = _any_of(wholes, lambda form: r"(?![\w-])" if re.search("[/.]", form) else r"(?=[/:])")
    folder = _any_of(folders, lambda _: "")
    pattern = re.compile(rf"(?<![\w./-])(?:(?P<whole>{whole})(?P<inside>{_SUBFOLDERS})?|(?:{folder}){_SUBFOLDERS})")

    def replacement(match: re.Match[str]) -> str:
        return wholes[match["whole"]] + "/" * bool(match["inside"]) if match["whole"] else ""

    return partial(pattern.sub, replacement)


def _forms(path: str) -> set[str]:
    """How a message may spell it."""
    return {path.rstrip("/"), *(str(each) for each in (Path(path), Path(path).absolute(), Path(path).resolve()))} - {""}


def _any_of(texts: Iterable[str], followed_by: Callable[[str], str]) -> str:
    longest_first = sorted(texts, key=len, reverse=True)
    return "|".join(re.escape(text) + followed_by(text) for text in longest_first) or "(?!)"

"""The one place that reads the tables that users type or save from a spreadsheet."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from spotatlas.core.csv_format import unescaped
from spotatlas.core.errors import UserError
from spotatlas.core.messages import listing
from spotatlas.core.reading import in_memory, reading, require, unpacked

MAX_TABLE_BYTES = 500_000_000
ROWS_SEARCHED_FOR_HEADER = 50
_SAVE_AGAIN = "Save it as 'CSV UTF-8' or as .xlsx."
_PADDING = " \t\r\n\u00a0\u202f\u2009\u3000\u200b\ufeff"


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(
    path: str | Path, *, required: Sequence[str], optional: Sequence[str] = (), row_names: str = ""
) -> pd.DataFrame:
    """Read a table as trimmed strings, with "" for an empty cell. The index is each row's line in the file.

    The header is the first row that has all the `required` columns. These and the `optional` ones are recognised in
    any letter case and get the spelling given here; other columns keep their own. A first column without a name, as R
    and pandas write it, is kept under the name `row_names`.
    """
    known = {_header_key(name): name for name in [*required, *optional]}
    nearest: list[str] = []
    nearest_score = (0, 0)
    for rows in readings(path):
        for row in islice(rows, ROWS_SEARCHED_FOR_HEADER):
            # A table of cells that R wrote often has both cell_type and Cell.Type.
            spellings = {key: name for key, name in known.items() if not (row_names and name in row.cells)}
            header = [spellings.get(_header_key(cell), cell) for cell in row.cells]
            if set(required) <= set(header):
                body = [below for below in rows if below.cells != row.cells]
                return tabulate(path, _with_row_names(header, body, row_names) if row_names else header, body)
            if (score := (len(set(required) & set(header)), len(header))) > nearest_score:
                nearest, nearest_score = header, score
    if not nearest:
        raise UserError(f"{path} is empty. It needs a header row with the columns {listing(required)}.")
    missing = [name for name in required if name not in nearest]
    raise UserError(
        f"{path} has no column {listing(missing)}; its header seems to be {listing(nearest, most=10)}. "
        f"Name the columns {listing(required)} in a header row, separated by tabs, commas or semicolons."
    )


def has_column(path: str | Path, name: str) -> bool:
    """Whether `read_table` would find it."""
    tops = (row for rows in readings(path) for row in islice(rows, ROWS_SEARCHED_FOR_HEADER))
    return any(_header_key(name) in map(_header_key, row.cells) for row in tops)


def readings(path: str | Path) -> Iterator[Iterator[Row]]:
    """The ways to see a file as rows: each worksheet, or each separator. Blank rows and comments are left out."""
    path = Path(path)
    content = _content(path) if (table := in_memory(path)) is None else table.rename_axis(None).to_csv().encode()
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        yield from (_filled(rows) for rows in _worksheets(path, content))
        return
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path} is not UTF-8 text (line {line}). {_SAVE_AGAIN}") from None
    for separator in [mark for mark in "\t;," if mark in text] or [","]:
        yield _filled(_split(path, text, separator))


def _content(path: Path) -> bytes:
    with reading(path, "a table", _SAVE_AGAIN):
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise UserError(f"{path} is over the {MAX_TABLE_BYTES // 10**6} MB limit for a table. Check the path.")
        with unpacked(path) as stream:
            content = stream.read(MAX_TABLE_BYTES + 1)
        require(len(content) <= MAX_TABLE_BYTES, f"it unpacks to over the limit of {MAX_TABLE_BYTES // 10**6} MB")
    return content


def tabulate(path: str | Path, header: list[str], rows: list[Row]) -> pd.DataFrame:
    """Put rows under their header. Unnamed columns are dropped if they are empty or come first, as row numbers do."""
    if repeated := [name for name, times in Counter(header).items() if name and times > 1]:
        raise UserError(f"{path} has more than one column named {listing(repeated)}. Rename or delete the others.")
    first = next(position for position, name in enumerate(header) if name)
    gaps = [position for position in range(first, len(header)) if not header[position]]
    for line, cells in rows:
        cells += [""] * (len(header) - len(cells))
        if stray := [cell for cell in [*(cells[gap] for gap in gaps), *cells[len(header) :]] if cell]:
            raise UserError(
                f"{path}, line {line}: {listing(stray, most=1)} is in a column that has no name. Name the column "
                "in the header, or put double quotes round a value that contains the separator."
            )
    lines = pd.Index([row.line for row in rows], name="line")
    table = pd.DataFrame([row.cells for row in rows], index=lines, columns=header, dtype=object)
    return table.loc[:, table.columns != ""]


def _with_row_names(header: list[str], rows: list[Row], name: str) -> list[str]:
    first = next(position for position, cell in enumerate(header) if cell)
    if first:
        return [*header[: first - 1], name, *header[first:]]
    # R's write.table leaves the corner out.
    return [name, *header] if 2 * sum(len(row.cells) > len(header) for row in rows) > len(rows) else header


def _header_key(name: str) -> str:
    return re.sub(r"[\s_.-]+", "", name.lstrip("#")).lower()


def _filled(rows: Iterator[Row]) -> Iterator[Row]:
    for line, cells in rows:
        cells = [unescaped(cell).strip(_PADDING) for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not (cells[0].startswith("#") and len(cells) == 1) and not cells[0].startswith("# "):
            yield Row(line, cells)


def _split(path: Path, text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text + "\n", newline=None), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            # An unclosed quote takes in the lines below it, separators and all.
            if reader.line_num > line and any(separator in cell and cell.endswith("\n") for cell in cells):
                raise csv.Error
            yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        raise UserError(f'{path}, line {line}: a double quote (") is never closed. Close or remove it.') from None


def _worksheets(path: Path, content: bytes) -> Iterator[Iterator[Row]]:
    import openpyxl  # slow to import, and the sample sheet is read whenever the Snakefile is

    with reading(path, "an Excel workbook", _SAVE_AGAIN), warnings.catch_warnings(action="ignore"):
        workbook = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
    for sheet in workbook.worksheets:
        if sheet.sheet_state == "visible":
            yield (Row(line, [_as_shown(cell) for cell in cells]) for line, cells in enumerate(sheet.rows, start=1))


def _as_shown(cell: Any) -> str:
    if cell.value is None:
        return ""
    if isinstance(cell.value, datetime):
        return cell.value.isoformat(sep=" ").removesuffix(" 00:00:00")
    if isinstance(cell.value, int) and set(cell.number_format) == {"0"}:  # the format 000 shows 7 as 007
        return str(cell.value).zfill(len(cell.number_format))
    return str(cell.value)

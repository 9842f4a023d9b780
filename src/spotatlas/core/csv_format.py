"""Tables as CSV that is safe to open in a spreadsheet."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from spotatlas.core.threads import in_threads

_DIGITS = 7
_POWERS = np.array([float(10**power) for power in range(23)])  # the ones that a double holds exactly
_CELLS_AT_ONCE = 500_000
_FORMULA = r"'*[ \t\r\n]*[=+\-@]"  # with the apostrophes that it may have, so that escaping can be undone
_ESCAPED = re.compile(f"'{_FORMULA}")
_NEGATIVE_NUMBER = r"^-\d+(\.\d+)?$"
_NEEDS_QUOTES = r'[,;"\t\r\n]'  # some spreadsheets also split at semicolons and tabs


def csv_parts(table: pd.DataFrame, *, rounded: bool) -> Iterator[pa.Buffer]:
    """The header and the rows. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    header = _text(pd.Series(table.columns, dtype=object))
    texts = {at: _text(table.iloc[:, at]) for at, dtype in enumerate(table.dtypes) if dtype.kind not in "iuf"}
    columns = [texts[at] if at in texts else pa.array(table.iloc[:, at]) for at in range(table.shape[1])]
    whole = pa.table(columns, names=header.to_pylist())
    quoting = {"quoting_header": _quoting(header), "quoting_style": _quoting(*texts.values())}
    height = max(1, _CELLS_AT_ONCE // max(1, table.shape[1]))

    def spell(start: int) -> pa.Buffer:
        rows, sink = whole.slice(start, height), pa.BufferOutputStream()
        if rounded:
            rows = pa.table(list(map(_rounded, rows.columns)), names=rows.column_names)
        csv.write_csv(rows, sink, csv.WriteOptions(include_header=start == 0, **quoting))
        return sink.getvalue()

    return in_threads(spell, range(0, max(1, len(table)), height))


def unescaped(cell: str) -> str:
    """The text that `csv_parts` was given."""
    return cell[1:] if cell.startswith("'") and _ESCAPED.match(cell) else cell


def _text(column: pd.Series) -> pa.DictionaryArray:
    codes, levels = pd.factorize(column)
    text = pa.array(np.asarray(levels.astype(str), object), pa.string())
    escaped = pc.replace_substring_regex(text, f"^{_FORMULA}", r"'\0")
    safe = pc.if_else(pc.match_substring_regex(text, _NEGATIVE_NUMBER), text, escaped)
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), safe)


def _quoting(*texts: pa.DictionaryArray) -> str:
    """Arrow quotes all text or none."""
    is_needed = any(pc.match_substring_regex(text.dictionary, _NEEDS_QUOTES).true_count for text in texts)
    return "needed" if is_needed else "none"


def _rounded(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Arrow writes the shortest digits that give a number back, so they are few once it is rounded."""
    if not pa.types.is_floating(column.type):
        return column
    values = column.to_numpy().astype(float)
    with np.errstate(all="ignore"):
        decimals = np.nan_to_num(_DIGITS - 1 - np.floor(np.log10(np.abs(values))))
    scale = _POWERS[decimals.clip(0, len(_POWERS) - 1).astype(np.intp)]
    return pa.array(np.where(decimals < len(_POWERS), np.rint(values * scale) / scale, values), from_pandas=True)

"""The rows of a table as CSV. pandas formats each number in Python, so Arrow spells large tables, to the same bytes."""

import csv
import io
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spotatlas.core.decimals import FORMAT, spell_numbers
from spotatlas.core.threads import in_threads

FEW_CELLS = 2000
_CELLS_AT_ONCE = 500_000
_FORMULA_STARTS = ("=", "+", "-", "@")
_SPECIAL = r'^[=+\-@]|[,"\r\n\x00]'


def csv_parts(table: pd.DataFrame) -> Iterator[bytes]:
    """The header and the rows. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    # Alone in its row, an empty cell needs quotes.
    if table.size <= FEW_CELLS or table.shape[1] == 1 or not all(_is_usual(column) for _, column in table.items()):
        yield _by_pandas(table)
        return
    yield _by_pandas(table.head(0))
    height = max(1, _CELLS_AT_ONCE // table.shape[1])
    yield from in_threads(_by_arrow, [table.iloc[start : start + height] for start in range(0, len(table), height)])


def _by_pandas(table: pd.DataFrame) -> bytes:
    text = table.select_dtypes(exclude=["number", "bool"]).columns
    safe = table.assign(**{name: table[name].map(_as_text, na_action="ignore") for name in text})
    header = [_as_text(name) for name in table.columns]
    return safe.to_csv(index=False, header=header, float_format=FORMAT, lineterminator="\n").encode()


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def _is_usual(column: pd.Series) -> bool:
    """Numbers, truth values or text. How pandas spells other columns depends on all that they hold."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return True
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.categories.inferred_type == "string"
    return pd.api.types.infer_dtype(column) == "string" or (column.dtype.kind in "iu" and not column.hasnans)


def _by_arrow(table: pd.DataFrame) -> bytes:
    rows = pc.binary_join_element_wise(*(_cells(column) for _, column in table.items()), ",", null_handling="replace")
    return pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")[0].as_buffer().to_pybytes() + b"\n"


def _cells(column: pd.Series) -> pa.Array:
    if column.dtype.kind == "f":
        return spell_numbers(column.to_numpy(float))
    if column.dtype.kind in "iu":
        return pa.array(column).cast(pa.string())
    if column.dtype.kind == "b":
        return pc.if_else(column.to_numpy(), "True", "False")
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, levels = pd.factorize(column)
        return _text(np.asarray(levels, object)).take(pa.array(codes, mask=codes < 0))
    return _text(column.to_numpy(object))


def _text(values: np.ndarray) -> pa.Array:
    text = pa.array(values, pa.string(), from_pandas=True)
    is_special = pc.match_substring_regex(text, _SPECIAL).fill_null(False)
    special = pc.unique(text.filter(is_special))
    if not len(special):
        return text
    spelt = pa.array([_quoted(value) for value in special.to_pylist()])
    return pc.coalesce(spelt.take(pc.index_in(text, special)), text)


def _quoted(text: str) -> str:
    row = io.StringIO()
    csv.writer(row, lineterminator="\n").writerow([_as_text(text)])
    return row.getvalue().removesuffix("\n")

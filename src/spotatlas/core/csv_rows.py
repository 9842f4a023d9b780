"""The rows of a table as CSV. pandas formats each number in Python, so the large tables go through Polars."""

import io
import os
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spotatlas.core.threads import allowed_threads, in_threads

DIGITS = 7
FEW_CELLS = 50_000  # pandas writes these sooner than Polars is imported
_CELLS_AT_ONCE = 1_000_000
_FORMULA_STARTS = ("=", "+", "-", "@")
_POWERS = np.array([float(10**power) for power in range(23)])  # the ones that a double holds exactly


def csv_parts(table: pd.DataFrame) -> Iterator[bytes]:
    """The header and the rows. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    is_small = table.size <= FEW_CELLS or table.shape[1] == 1  # alone in its row, an empty cell needs quotes
    yield _by_pandas(table if is_small else table.head(0))
    if not is_small:
        yield from _by_polars(table)


def _by_pandas(table: pd.DataFrame) -> bytes:
    text = table.select_dtypes(exclude=["number", "bool"]).columns
    safe = table.assign(**{name: table[name].map(_as_text, na_action="ignore") for name in text})
    header = [_as_text(name) for name in table.columns]
    return safe.to_csv(index=False, header=header, float_format=f"%.{DIGITS}g", lineterminator="\n").encode()


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def _by_polars(table: pd.DataFrame) -> Iterator[bytes]:
    os.environ.setdefault("POLARS_MAX_THREADS", str(allowed_threads()))  # or it would take every core of a shared node
    import polars as pl

    def rows(part: pd.DataFrame) -> bytes:
        stream = io.BytesIO()
        cells = pa.table({str(number): _cells(column) for number, (_, column) in enumerate(part.items())})
        pl.DataFrame(cells).write_csv(stream, include_header=False)
        return stream.getvalue()

    height = max(1, _CELLS_AT_ONCE // table.shape[1])
    return in_threads(rows, (table.iloc[start : start + height] for start in range(0, len(table), height)))


def _cells(column: pd.Series) -> pa.Array:
    if pd.api.types.is_integer_dtype(column):
        return pa.array(column)
    if pd.api.types.is_float_dtype(column):
        numbers = _rounded(column.to_numpy(float, na_value=np.nan))
        is_whole = not ((np.rint(numbers) != numbers) & ~np.isnan(numbers) | (np.abs(numbers) >= 10**DIGITS)).any()
        cells = pa.array(numbers, from_pandas=True)
        return cells.cast(pa.int64()) if is_whole else cells  # without a decimal point, to be read as whole numbers
    if column.dtype != object:
        codes, levels = pd.factorize(column)
        return _spelt(levels).take(pa.array(codes, mask=codes < 0))
    if pd.api.types.infer_dtype(column) != "string":
        return _spelt(column)
    text = pa.array(column, pa.string(), from_pandas=True)
    if pc.any(pc.is_in(pc.utf8_slice_codeunits(text, 0, 1), pa.array(["", *_FORMULA_STARTS]))).as_py():
        return _spelt(column)
    return text


def _spelt(values: Iterable[object]) -> pa.Array:
    """Empty text counts as missing, since Polars would put quotes round it."""
    return pa.array([None if pd.isna(value) else str(_as_text(value)) or None for value in values], pa.string())


def _rounded(values: np.ndarray) -> np.ndarray:
    """To `DIGITS` significant digits, so that the shortest spelling of each has no more."""
    with np.errstate(all="ignore"):
        decimals = DIGITS - 1 - np.floor(np.log10(np.abs(values)))
        is_usual = (decimals >= 0) & (decimals < len(_POWERS))
        scale = _POWERS[np.where(is_usual, decimals, 0).astype(np.intp)]
        rounded = np.rint(values * scale) / scale
    extreme = np.flatnonzero(~is_usual & np.isfinite(decimals))
    rounded[extreme] = [float(f"{value:.{DIGITS}g}") for value in values[extreme].tolist()]
    return rounded

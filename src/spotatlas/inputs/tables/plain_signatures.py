"""Read a table of signatures that needs no interpreting, such as our own signatures.csv, which most jobs load."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from spotatlas.core.tables import MAX_TABLE_BYTES

_NAME = re.compile(r"""[^\s"'#;\u200b\ufeff](?:[^\t\r\n";]*[^\s";\u200b\ufeff])?""")


def read_plain(path: Path) -> pd.DataFrame | None:
    """None unless it is CSV with a header, a column of distinct names without quotes or padding, and numbers."""
    try:
        if path.suffix != ".csv" or path.stat().st_size > MAX_TABLE_BYTES:
            return None
        with path.open(encoding="utf-8") as text:
            corner, *types = text.readline().removesuffix("\n").split(",")
        if corner not in ("", "gene") or not types or not _are_plain(types) or corner in types:
            return None
        kinds = {corner: pa.string()} | dict.fromkeys(types, pa.float64())
        table = csv.read_csv(
            path,
            csv.ReadOptions(use_threads=False),
            csv.ParseOptions(quote_char=False),
            csv.ConvertOptions(column_types=kinds, null_values=[]),
        )
    except (OSError, UnicodeDecodeError, pa.ArrowException):
        return None
    genes = table.column(0).to_pylist()
    values = np.array([table.column(name).to_numpy() for name in types]).T
    return pd.DataFrame(values, genes, types) if _are_plain(genes) else None


def _are_plain(names: list[str]) -> bool:
    return len(set(names)) == len(names) and all(map(_NAME.fullmatch, names))

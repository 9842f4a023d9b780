import numpy as np
import pandas as pd
import pytest

from spotatlas.core import csv_rows

TEXT = ["007", "NA", "", None, "Hôpital, 2", 'a "b"', "two\nlines\r", " padded ", "=1+1", "-", "@x,y", "1e5"]


def written(table, monkeypatch, *, as_large):
    monkeypatch.setattr(csv_rows, "FEW_CELLS", 0 if as_large else 10**9)
    monkeypatch.setattr(csv_rows, "_CELLS_AT_ONCE", 40)
    return list(csv_rows.csv_parts(table))


def test_a_large_table_has_the_bytes_that_pandas_writes(monkeypatch):
    table = pd.DataFrame(
        {
            "text": TEXT,
            "=category, too": pd.Categorical(TEXT),
            "string": pd.array(TEXT, "string"),
            "plain": ["a", "b", np.nan] * 2 + [None] * 6,
            "bool": [True, False] * 6,
            "id": pd.array([123456789012345678, 0, -1] * 4, "Int64"),
            "call": np.int8([-1, 0, 1] * 4),
            "single": np.float32([100, np.nan, -3.1e-9] * 4),
            "blank": np.nan,
        }
    )
    large = written(table, monkeypatch, as_large=True)
    assert [b"".join(large)] == written(table, monkeypatch, as_large=False)
    assert large[1].startswith(b"007,007,007,a,True,123456789012345678,-1,100,\n")
    assert large[3].startswith(b"'=1+1,'=1+1,")


@pytest.mark.parametrize(
    "column",
    [
        [1, 1.0, True, "1", None, np.nan],
        [None] * 6,
        pd.array([True, None] * 3, "boolean"),
        pd.array([True, False] * 3, "boolean"),
        pd.array([123456789012345678, None] * 3, "Int64"),
        pd.array([0.123456789, None] * 3, "Float64"),
        pd.Categorical([1, 2, None] * 2),
        pd.date_range("2020-01-01", periods=6),
    ],
)
def test_so_has_one_with_an_unusual_column(monkeypatch, column):
    table = pd.DataFrame({"name": "a", "value": column})
    assert [b"".join(written(table, monkeypatch, as_large=True))] == written(table, monkeypatch, as_large=False)

import io

import numpy as np
import pandas as pd
import pytest

from spotatlas.core import csv_rows

TEXT = ["007", "NA", "", None, "Hôpital, 2", 'a "b"', "two\nlines", " padded ", "=1+1", "-", "@x", "1e5"]


def written(table, monkeypatch, *, as_large):
    monkeypatch.setattr(csv_rows, "FEW_CELLS", 0 if as_large else 10**9)
    monkeypatch.setattr(csv_rows, "_CELLS_AT_ONCE", 70)
    return b"".join(csv_rows.csv_parts(table))


def test_a_large_table_spells_text_and_whole_numbers_as_a_small_one_does(monkeypatch):
    table = pd.DataFrame(
        {
            "text": TEXT,
            "=category, too": pd.Categorical(TEXT),
            "mixed": [1, 1.0, True, "1", None, np.nan] * 2,
            "nothing": None,
            "plain": ["a", "b,", np.nan] * 4,
            "bool": [True, False] * 6,
            "maybe": pd.array([True, None] * 6, "boolean"),
            "id": pd.array([123456789012345678, None, -1] * 4, "Int64"),
            "call": np.int8([-1, 0, 1] * 4),
            "whole": [100.0, np.nan, -3.0] * 4,
            "blank": np.nan,
        }
    )
    large = written(table, monkeypatch, as_large=True)
    assert large == written(table, monkeypatch, as_large=False)
    assert large.splitlines()[1] == b"007,007,1,,a,True,True,123456789012345678,-1,100,"
    assert b"\n'=1+1,'=1+1," in large


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_large_table_has_the_same_seven_digits(monkeypatch, dtype):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 3)) * 10.0 ** rng.integers(-30, 12, (300, 3))
    values[:7, 0] = [0, np.nan, np.inf, -np.inf, 1, 0.99999999, 1e-44]
    table = pd.DataFrame(values.astype(dtype), columns=list("abc"))
    large, small = (
        pd.read_csv(io.BytesIO(written(table, monkeypatch, as_large=each)), float_precision="round_trip")
        for each in (True, False)
    )
    pd.testing.assert_frame_equal(large, small, check_exact=True)

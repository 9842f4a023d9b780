import csv

import numpy as np
import pandas as pd
import pytest

from spotatlas.core import csv_format
from spotatlas.core.files import write_csv
from spotatlas.core.tables import read_table
from spotatlas.inputs.tables.exclusions import Exclusions
from spotatlas.inputs.tables.signature_table import read_signatures, write_signatures

FORMULAS = ["=1+1", "+Tam1", "-Tam", "@x", "\t=1", "\r=1", " =1", "'=1", "-1+1"]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_format, "_CELLS_AT_ONCE", 10)
    return tmp_path / "table.csv"


def cells(path, delimiter=","):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=delimiter))


def test_each_kind_of_column_is_spelt_plainly(path):
    columns = {
        "text": ["007", None, "Hôpital 2"],
        "category": pd.Categorical([-1, 2, None]),
        "mixed": [1.5, "a", np.nan],
        "truth": [True, False, True],
        "maybe": pd.array([True, None, False], "boolean"),
        "id": pd.array([123456789012345678, None, -1], "Int64"),
        "single": np.float32([100, np.nan, -3.1e-9]),
        "double": [1 / 3, np.inf, 1e-300],
        "blank": None,
    }
    write_csv(path, pd.DataFrame(columns))
    assert path.read_text("utf-8").splitlines() == [
        ",".join(columns),
        "007,-1,1.5,True,True,123456789012345678,100,0.3333333,",
        ",2,a,False,,,,inf,",
        "Hôpital 2,,,True,False,-1,-3.1e-9,1e-300,",
    ]


def test_a_table_without_rows_has_its_header(path):
    write_csv(path, pd.DataFrame({"a": pd.Series(dtype=object), "b": pd.Series(dtype=float)}))
    assert path.read_text() == "a,b\n"


def test_numbers_have_seven_digits(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=5000) * 10.0 ** rng.integers(-12, 6, 5000)
    write_csv(tmp_path / "a.csv", pd.DataFrame({"value": values}))
    assert [float(row[0]) for row in cells(tmp_path / "a.csv")[1:]] == [float(f"{value:.7g}") for value in values]


@pytest.mark.parametrize("label", ["tumour\r", "a\r=1+1", "a\n@b", 'a "b", c', "a;=1", "a\t=1"])
def test_no_label_splits_a_row_or_a_cell(path, label):
    write_csv(path, pd.DataFrame({label: pd.Categorical([label, "b"] * 4), "n": range(8)}))
    assert cells(path) == [[label, "n"], *([name, str(n)] for n, name in enumerate([label, "b"] * 4))]
    for delimiter in ";\t":
        assert not [cell for row in cells(path, delimiter) for cell in row if cell.startswith(("=", "@"))]


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_is_text_in_a_spreadsheet_and_reads_back(path, name):
    write_csv(path, pd.DataFrame({"section": [name], name: [1]}))
    assert cells(path) == [["section", f"'{name}"], [f"'{name}", "1"]]
    table = read_table(path, required=["section"])
    assert table.to_dict("list") == {"section": [name.strip()], name.strip(): ["1"]}


def test_our_own_list_of_spots_can_be_excluded(path):
    write_csv(path, pd.DataFrame({"section": ["+Tam1"], "barcode": ["-3_4"]}))
    exclusions = Exclusions(str(path))
    exclusions.check_sections(["+Tam1"])
    listed, warnings = exclusions.listed("+Tam1", pd.Series(["-3_4", "2_2"]), suffix="-1")
    assert (listed.tolist(), warnings) == ([True, False], [])


@pytest.mark.parametrize("types", [["B", "T"], ["=cmd()", "+Tam"], ["B, naive", "@T"]])
def test_signatures_are_escaped_and_read_back_bit_for_bit(path, types):
    values = np.random.default_rng(0).lognormal(-3, 4, (3, 2)).astype(np.float32)
    table = pd.DataFrame(values, ["ACTB", "-x" if "B" not in types else "x", "CD3E"], types)
    write_signatures(table, path)
    assert not [cell for row in cells(path) for cell in row if cell.startswith(tuple("=+-@"))]
    pd.testing.assert_frame_equal(read_signatures(path).astype(np.float32), table, check_exact=True, check_names=False)

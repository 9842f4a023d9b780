import numpy as np
import pandas as pd
import pytest

from spotatlas.config.limits import MAX_CELL_TYPES, MAX_GENES
from spotatlas.inputs.tables.signature_table import read_signatures, signature_genes, write_signatures
from tests.inputs.builders import refusal, symbols

CLEAN = "gene,B,L2/3 IT\nCD3D,0.5,1234.25\nNA,12,0\nAPOE,0.001,3\n"
EXPECTED = pd.DataFrame({"B": [0.5, 12, 0.001], "L2/3 IT": [1234.25, 0, 3]}, index=["CD3D", "NA", "APOE"])
SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "pandas": CLEAN.removeprefix("gene"),
    "R's write.table": CLEAN.removeprefix("gene,"),
    "R's write.csv": "".join(f'"{number or ""}",{line}\n' for number, line in enumerate(CLEAN.splitlines())),
    "genes last": "B,L2/3 IT,Gene\n0.5,1234.25,CD3D\n12,0,NA\n0.001,3,APOE\n",
    "remarks": "gene,B,L2/3 IT,Remarks\nCD3D,0.5,1234.25,see 2021 paper\nNA,12,0\nAPOE,0.001,3,\n",
    "remarks first": "Remarks,gene,B,L2/3 IT\nnew,CD3D,0.5,1234.25\n,NA,12,0\n7,APOE,0.001,3\n",
    "empty, and totals": "gene,B,Notes,L2/3 IT,Total\nCD3D,0.5,,1234.25,1234.75\nNA,12,,0,12\nAPOE,0.001,,3,3\n",
    "scanpy's statistics": "gene,n_cells,B,L2/3 IT,stds_per_cluster_mu_fg_B\n"
    "CD3D,9,0.5,1234.25,0.1\nNA,8,12,0,0.2\nAPOE,7,0.001,3,0.3\n",
    "title": "Signatures, second try\n\n" + CLEAN,
    "Excel": "\ufeff" + CLEAN.replace("\n", ",,\r\n"),
}


def write(tmp_path, text):
    (path := tmp_path / "signatures.csv").write_bytes(text.encode())
    return path


@pytest.mark.parametrize("way", SAVED_AS)
def test_signatures_read_the_same_however_they_were_saved(tmp_path, way):
    pd.testing.assert_frame_equal(read_signatures(write(tmp_path, SAVED_AS[way])), EXPECTED)


@pytest.mark.parametrize("columns", [["id", "symbol"], ["symbol", "id"]])
def test_a_column_of_ids_and_one_of_symbols_both_name_the_genes(tmp_path, columns):
    names = pd.DataFrame({"symbol": ["CD3D", "", "APOE"], "id": ["ENSG00000167286", "ENSG00000141510", ""]})
    table = names[columns].assign(B=1.5, T=2)
    genes = signature_genes(read_signatures(write(tmp_path, table.to_csv(index=False))))
    pd.testing.assert_frame_equal(genes[["symbol", "id"]], names)


def test_scattered_blanks_are_not_taken_for_an_outer_join(tmp_path):
    values = np.where(np.random.default_rng(0).random((60, 4)) < 0.2, np.nan, 1.5)
    assert "is empty" in refusal(read_signatures, write(tmp_path, pd.DataFrame(values, symbols(60)).to_csv()))


def test_signatures_can_be_a_workbook(tmp_path):
    EXPECTED.to_excel(tmp_path / "signatures.xlsx", startrow=2, startcol=1)
    pd.testing.assert_frame_equal(read_signatures(tmp_path / "signatures.xlsx"), EXPECTED)


@pytest.mark.parametrize(
    "types",
    [
        ["L2/3 IT", "L2_3 IT", "Müller glia", 'T, "naive"; CD4', "NA", "gene", "=B", "007"],
        ["0", "1", "2"],
        ["1.1", "1.2"],
    ],
)
def test_names_and_values_survive_writing(tmp_path, types):
    values = np.random.default_rng(0).lognormal(0, 9, (3, len(types)))
    table = pd.DataFrame(values, index=["CD3D|ENSG00000167286", "ENSG00000141510", "nan"], columns=types)
    write_signatures(table, tmp_path / "signatures.csv")
    assert (tmp_path / "signatures.csv").read_text(encoding="utf-8").replace('"', "").startswith("gene,")
    pd.testing.assert_frame_equal(read_signatures(tmp_path / "signatures.csv"), table, check_exact=True)
    assert signature_genes(table).to_dict("list") == {
        "symbol": ["CD3D", "", "nan"],
        "id": ["ENSG00000167286", "ENSG00000141510", ""],
        "name": table.index.tolist(),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("12,", "NaN,"), "line 3: the value of gene 'NA' for type 'B' is 'NaN'"),
        (CLEAN.replace("12,", "inf,"), "gene 'NA' for type 'B' is 'inf'"),
        (CLEAN.replace(",3\n", ",\n"), "gene 'APOE' for type 'L2/3 IT' is empty"),
        (CLEAN.replace("0.5", "-0.5"), "gene 'CD3D' for type 'B' is negative (-0.5), so the table looks normalised"),
        ("gene;B;T\nCD3D;1,234;2\nAPOE;3;4", "gene 'CD3D' for type 'B' is '1,234'"),
        ("gene,B,T\nCD3D,0,1\nAPOE,0,2", "the type 'B' is zero for every gene"),
        (CLEAN + "CD3D,1,1", "repeats the gene 'CD3D'"),
        (CLEAN + "1-Mar,1,1\n1-Mar,2,2", "A spreadsheet has turned some names into dates"),
        (CLEAN + ",1,1", "line 5: the gene has no name"),
        (CLEAN.replace("L2/3 IT", "B"), "more than one column named 'B'"),
        (CLEAN.partition("\n")[2], "line 1: these are values, not cell types"),
        ("gene;B;T\nCD3D;1,234;2\nAPOE;3,456;4", "the column 'B' holds no plain numbers"),
        ("gene,B,Remarks\nCD3D,1,a\nAPOE,2,b", "1 column of values (not counting 'Remarks'"),
        ("gene,B\nCD3D,1\nAPOE,2", "each of 2 to 200 cell types"),
        ("gene,B,T\n", "has 0 rows"),
        ("CD3D\nAPOE\n", "holds no table"),
        ("gene,B,T\n" + "a,1,2\n" * (MAX_GENES + 1), "the limit of 200,000"),
    ],
    ids=lambda value: value[-40:],
)
def test_bad_signatures_are_named_with_their_cause(tmp_path, text, message):
    found = refusal(read_signatures, write(tmp_path, text))
    assert "signatures.csv" in found
    assert message in found


@pytest.mark.parametrize(
    ("shape", "message"),
    [((3, 60), "looks transposed"), ((3, 20_000), "looks transposed"), ((300, MAX_CELL_TYPES + 1), "2 to 200")],
)
def test_a_table_of_the_wrong_shape_is_refused(tmp_path, shape, message):
    table = pd.DataFrame(np.full(shape, 0.123456789), columns=symbols(shape[1]))
    assert message in refusal(read_signatures, write(tmp_path, table.to_csv()))

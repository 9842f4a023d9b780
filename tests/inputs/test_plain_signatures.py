import numpy as np
import pandas as pd
import pytest

from spotatlas.core.errors import UserError
from spotatlas.inputs.tables.plain_signatures import read_plain
from spotatlas.inputs.tables.signature_table import signatures_and_notes, write_signatures

TABLE = pd.DataFrame(
    np.random.default_rng(0).lognormal(-3, 4, (60, 3)),
    ["NA", "007", "HLA-DRA|ENSG00000204287", *(f"G{number}" for number in range(57))],
    ["T CD4+", "Küpffer", "B/plasma"],
)


def outcome(path):
    try:
        table, notes = signatures_and_notes(path)
    except UserError as error:
        return str(error).replace(path.name, "")
    names = [list(table.index), list(table.columns), table.index.name, table.columns.name]
    return names, table.to_numpy().tobytes("A"), [note.replace(path.name, "") for note in notes]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *[("gene,", each) for each in ("gene,", ",", "\ufeffgene,", "# made by hand\ngene,")],
        *[("Küpffer", each) for each in ("total", "gene", " K", "T CD4+", '"K, 2"', "K;2", "")],
        *[("\nG5,", each) for each in ("\nG6,", "\n,", "\n G5,", "\n# G5,", '\n"G5",', "\nG5,-", "\n\nG5,", "\nG5,,")],
        *[("\nG5,", f"\nX,1,{each},1\nG5,") for each in ("nan", "inf", "", "1e-3", " 2", "0x10", "+1", "1_0")],
        ("\n", "\r\n"),
    ],
)
def test_the_quick_reading_agrees_with_the_full_one(tmp_path, old, new):
    quick, full = tmp_path / "table.csv", tmp_path / "table.txt"
    write_signatures(TABLE, quick)
    assert read_plain(quick).equals(TABLE)
    for path in (full, quick):
        path.write_bytes(quick.read_bytes().replace(old.encode(), new.encode()))
    assert read_plain(full) is None
    assert outcome(quick) == outcome(full)

import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from spotatlas.config.limits import MAX_SECTIONS
from spotatlas.config.sheet import assay_warnings, descriptive, read_sheet
from spotatlas.core.tables import MAX_TABLE_BYTES, read_table
from tests.inputs.builders import refusal

CLEAN = "section,path,cells_per_spot,patient,age\n007,data/run [1] (a),7.5,01,61\nNA,data/b,,Zoë,48\n"
EXPECTED = pd.DataFrame(
    {
        "section": ["007", "NA"],
        "path": ["data/run [1] (a)", "data/b"],
        "assay": "default",
        "image_path": "",
        "detection_alpha": np.nan,
        "cells_per_spot": [7.5, np.nan],
        "microns_per_pixel": np.nan,
        "patient": ["01", "Zoë"],
        "age": [61, 48],
    }
)
SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and a decimal comma": CLEAN.replace(",", ";").replace("7.5", "7,5"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
    "title": "Atlas; second batch,,,,\n\n" + CLEAN,
    "comments": CLEAN + "# S3,data/c,,,\n#end\n",
    "stray spaces": CLEAN.replace(",", " ,\u00a0"),
    "letter case": CLEAN.replace("section,path,cells_per_spot", "Section,PATH,Cells per spot"),
    "quotes": "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.splitlines()),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "row numbers": "".join(f"{number or ''},{line}\n" for number, line in enumerate(CLEAN.splitlines())),
    "header repeated": CLEAN + CLEAN.splitlines()[0],
    "NA for a number": CLEAN.replace("b,,", "b,NA,"),
}


def write(tmp_path, text):
    (path := tmp_path / "samples.tsv").write_bytes(text.encode())
    return path


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_sheet_reads_the_same_however_it_was_saved(tmp_path, way):
    pd.testing.assert_frame_equal(read_sheet(write(tmp_path, SAVED_AS[way])), EXPECTED)


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the first worksheet"])
    sheet = workbook.create_sheet()
    sheet.append(["Samples"])
    sheet.append(["Section", "Path", "cells_per_spot", "patient", "age"])
    sheet.append([7, "data/run [1] (a)", 7.5, "01", 61])
    sheet.append(["NA", "data/b", None, "Zoë", 48])
    sheet["A3"].number_format = "000"
    workbook.save(tmp_path / "samples.xlsx")
    pd.testing.assert_frame_equal(read_sheet(tmp_path / "samples.xlsx"), EXPECTED)


def test_a_description_may_have_decimal_commas_and_exponents(tmp_path):
    sheet = read_sheet(write(tmp_path, "section;path;age;dose;cells;well\na;a;48,5;1.5E+03;1,200;1E5\nb;b;61;2;3;2E5"))
    assert sheet.loc[0, "age":].tolist() == [48.5, 1500, "1,200", "1E5"]


def test_labels_that_would_merge_as_numbers_stay_text(tmp_path):
    assert read_sheet(write(tmp_path, "section,path,block\na,a,1.1\nb,b,1.10"))["block"].tolist() == ["1.1", "1.10"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("section,path\n", "lists no sections"),
        ("sample,path\na,b", "has no column 'section'; its header seems to be 'sample', 'path'"),
        ("section,path,Path\na,b,c", "more than one column named 'path'"),
        ("section,path\na,b\na,c", "lines 2, 3: section 'a' is listed more than once"),
        ("section,path\n,b", "line 2: the section has no name"),
        ("section,path\n\na,", "line 3: section 'a' has no path"),
        ("section,path\n#a,b", "'#a' may be a name or a comment"),
        ("section,path\na,b,c", "line 2: 'c' is in a column that has no name"),
        ('section,path,note\na,b,"open\nc,d,e\n', 'line 2: a double quote (") is never closed'),
        ("section,path,Barcode\na,b,c", "'barcode' is taken"),
        ("section,path,chunk\na,b,c", "'chunk' is taken"),
        ("section,path,assay\na,b,HD\nc,d,", "line 3: the assay is empty"),
        ("section,path,assay\na,b,FFPE\nc,d,ffpe", "'FFPE', 'ffpe' differ only in spelling"),
        ("section,path,cell_per_spot\na,b,5", "Did you mean 'cells_per_spot'?"),
        ("section,path,cells_per_spot\na,b,0", "line 2: cells_per_spot is '0'"),
        ("section,path,cells_per_spot\na,b,5-10", "line 2: cells_per_spot is '5-10'"),
        ("section;path;detection_alpha\na;b;1,000", "detection_alpha is '1,000'"),
        ("section,path\n" + "a,b\n" * (MAX_SECTIONS + 1), "the limit is 5,000"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_sheet_is_named_with_its_cause(tmp_path, text, message):
    found = refusal(read_sheet, write(tmp_path, text))
    assert "samples.tsv" in found
    assert message in found


def test_all_problems_of_a_sheet_come_together(tmp_path):
    assert refusal(read_sheet, write(tmp_path, "section,path,cells_per_spot\na,,1\nb,c,many")).startswith("2 problems")


def test_files_that_are_no_table_are_named(tmp_path):
    assert "does not exist" in refusal(read_sheet, tmp_path / "absent.tsv")
    assert "is a folder" in refusal(read_sheet, tmp_path)
    (tmp_path / "old.csv").write_bytes(CLEAN.encode("cp1252"))
    assert "not UTF-8 text (line 3). Save it as 'CSV UTF-8'" in refusal(read_sheet, tmp_path / "old.csv")
    (tmp_path / "renamed.xlsx").write_text(CLEAN)
    assert "not an Excel workbook" in refusal(read_sheet, tmp_path / "renamed.xlsx")
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(MAX_TABLE_BYTES + 1)
    assert "500 MB limit" in refusal(read_sheet, tmp_path / "huge.csv")


def test_a_table_is_strings_indexed_by_line(tmp_path):
    table = read_table(write(tmp_path, "title\nBarcode,Nuclei\n\nAAAC-1,08\nAAAG-1\n"), required=["barcode"])
    assert table.to_dict("index") == {4: {"barcode": "AAAC-1", "Nuclei": "08"}, 5: {"barcode": "AAAG-1", "Nuclei": ""}}


@pytest.mark.parametrize(
    ("assays", "warns"),
    [
        (["default"], False),
        (["fresh frozen", "FFPE", "HD"], False),
        (["HD_8um", "HD_16um"], False),
        (["tumour", "normal"], True),
        (["FFPE_treated", "FFPE_control"], True),
    ],
)
def test_an_assay_that_looks_like_a_condition_gets_a_warning(assays, warns):
    warnings = assay_warnings(pd.DataFrame({"assay": assays * 2}))
    assert ["looks like a condition" in warning for warning in warnings] == [True] * warns


def test_the_sheet_needs_no_slow_imports():
    code = "import sys, spotatlas.config.sheet; print({'anndata', 'h5py', 'openpyxl', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_dose_of_none_is_a_label_and_not_a_gap(tmp_path):
    (tmp_path / "samples.csv").write_text("section,path,dose\nA,a,none\nB,b,5\n")
    assert read_sheet(tmp_path / "samples.csv")["dose"].tolist() == ["none", "5"]


def test_an_image_and_its_scale_are_no_descriptions(tmp_path):
    sheet = read_sheet(write(tmp_path, "section;path;Image path;microns_per_pixel\nA;a;~/a.tif;0,27\nB;b;NA;\n"))
    assert sheet["image_path"].tolist() == [str(Path.home() / "a.tif"), ""]
    np.testing.assert_array_equal(sheet["microns_per_pixel"], [0.27, np.nan])
    assert descriptive(sheet).columns.empty
    assert "line 2: microns_per_pixel is '0'" in refusal(
        read_sheet, write(tmp_path, "section,path,microns_per_pixel\nA,a,0\n")
    )

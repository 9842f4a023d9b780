"""`make tutorial DATA=folder` follows docs/tutorial.md, word for word."""

import json
import os
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.manual import TUTORIAL, blocks, shell


def test_the_tutorial_leads_from_the_files_to_its_figure_and_its_finding(tmp_path, monkeypatch, figures):
    shutil.copytree(Path(os.environ["TUTORIAL_DATA"]).expanduser(), tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, text in blocks(TUTORIAL):
        if language == "sh":
            monkeypatch.chdir(shell(f"{text}pwd", Path.cwd()).splitlines()[-1])
        elif language == "yaml":
            Path("config/config.yaml").write_text(text)
        elif language == "python":
            exec(text, names)

    assert Path("figure.pdf").stat().st_size > 20_000
    found = pd.read_csv("cancer_against_connective.csv", index_col=0)
    print(f"\n{found.round(3)}\nThe project is {Path.cwd()}")
    assert names["by_label"].set_index(["label", "cell_type"])["auc"]["invasive cancer"].idxmax() == "Cancer Epithelial"
    assert found["difference"].idxmax() == "Cancer Epithelial"
    assert found.loc["Cancer Epithelial", "p_adjusted"] < 0.05
    check_what_the_page_quotes(found)


def check_what_the_page_quotes(found):
    page, checks = TUTORIAL.read_text(), json.loads(Path("results/qc.json").read_text())["checks"]
    warned = {check["title"] for check in checks if check["status"] in ("warn", "fail")}
    assert warned == {check["title"] for check in checks if f"\n| {check['title']} |" in page}
    quoted = re.findall(r"^\| (.+) \| ([-+][\d.]+) \| ([\d.]+) \|$", page, re.MULTILINE)
    assert {name for name, _, p in quoted if float(p) < 0.05} == set(found.index[found["p_adjusted"] < 0.05])
    for name, difference, _ in quoted:
        assert found.loc[name, "difference"] == pytest.approx(float(difference), abs=0.01)

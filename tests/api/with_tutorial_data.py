"""`make tutorial DATA=folder` follows docs/tutorial.md, word for word."""

import os
import shutil
from pathlib import Path

import pandas as pd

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

"""`make tutorial` follows docs/tutorial.md, word for word, and checks what the page says of the results."""

import json
import os
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.manual import TUTORIAL, blocks, shell


def test_the_tutorial_leads_from_the_files_to_its_figure_and_its_finding(tmp_path, monkeypatch, figures):
    if downloaded := os.environ.get("TUTORIAL_DATA"):
        shutil.copytree(Path(downloaded).expanduser(), tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, text in blocks(TUTORIAL):
        if language == "sh":
            monkeypatch.chdir(shell(f"{text}pwd", Path.cwd()).splitlines()[-1])
        elif language == "yaml":
            Path("config/config.yaml").write_text(text)
        elif language == "python":
            exec(text, names)

    print(f"\nThe project is {Path.cwd()}. Its figure.png is the page's tutorial.png.")
    assert Path("figure.png").stat().st_size > 20_000
    check_what_the_page_quotes(TUTORIAL.read_text())


def check_what_the_page_quotes(page):
    checks = json.loads(Path("results/qc.json").read_text())["checks"]
    warned = {check["title"] for check in checks if check["status"] in ("warn", "fail")}
    assert warned == {check["title"] for check in checks if f"\n| {check['title']} |" in page}

    aucs = pd.read_csv("results/tables/by_annotation.csv").set_index(["label", "cell_type"])["auc_within_sections"]
    markers = re.findall(r"^\| ([a-z ]+) \| ([^|]+) \| (0\.\d\d) \|$", page, re.MULTILINE)
    assert len(markers) > 2
    for label, name, auc in markers:
        assert (aucs[label].idxmax(), aucs[label].max()) == (name, pytest.approx(float(auc), abs=0.02))

    pairs = pd.read_csv("results/tables/label_comparisons.csv").set_index(["label", "other_label", "cell_type"])
    found = pairs.sort_index().loc["invasive cancer", "connective tissue"]
    quoted = re.findall(r"^\| ([^|]+) \| ([-+][\d.]+) \| [^|]+ \| ([\d.]+) \|$", page, re.MULTILINE)
    assert {name for name, _, p in quoted if float(p) < 0.05} == set(found.index[found["p_adjusted"] < 0.05])
    assert found["difference"].idxmax() == quoted[0][0] == "Cancer Epithelial"
    for name, difference, _ in quoted:
        assert found.loc[name, "difference"] == pytest.approx(float(difference), abs=0.01)

    trends = pd.read_csv("results/tables/distance_trends.csv").query("stretch == 'across'")
    falling = trends.loc[trends["log2_relative_change"].idxmin()]
    assert falling["cell_type"] == "Cancer Epithelial"
    assert falling["p_adjusted"] < 0.05
    assert falling["p_adjusted"] == pytest.approx(float(re.search(r"adjusted p = ([\d.]+)", page)[1]), abs=0.02)

    unknown = pd.read_csv("results/tables/unknown_types.csv").set_index("name").loc["unknown_1"]
    share, genes = re.search(r"(\d+)% of the RNA .* marked by ([^|]+) \|", page).groups()
    assert unknown["share"] == pytest.approx(int(share) / 100, abs=0.02)
    assert set(re.split(", | and ", genes)) <= set(unknown["genes"].split(", "))

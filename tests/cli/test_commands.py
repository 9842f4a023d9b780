import pandas as pd
import pytest

from spotatlas.cli.commands import main
from spotatlas.cli.simulate import make_section, make_tissue
from spotatlas.config.sheet import read_sheet
from spotatlas.core.files import atomic, write_csv


def test_init_makes_a_project_and_replaces_nothing(tmp_path, capsys):
    main(["init", str(tmp_path)])
    (tmp_path / "config/config.yaml").write_text("mine")
    main(["init", str(tmp_path)])

    assert (tmp_path / "config/config.yaml").read_text() == "mine"
    assert "Kept" in capsys.readouterr().out
    assert "executor: slurm" in (tmp_path / "slurm-gpu/config.yaml").read_text()


def test_init_fills_in_the_sheet_from_a_folder_of_runs(tmp_path):
    runs = tmp_path / "my runs"
    for name in ("007/outs", "B (2)", "notes"):
        (runs / name).mkdir(parents=True)
    for name in ("007/outs", "B (2)"):
        (runs / name / "filtered_feature_bc_matrix.h5").touch()
    make_section(make_tissue(60, 2), 4).write_h5ad(runs / "C.h5ad")

    main(["init", str(tmp_path / "project"), "--runs", str(runs)])

    sheet = read_sheet(tmp_path / "project/config/samples.tsv")
    assert sheet["section"].tolist() == ["007", "B (2)", "C"]
    assert sheet["path"][1] == str(runs / "B (2)")


def test_init_says_when_there_are_no_runs(tmp_path):
    with pytest.raises(SystemExit, match="holds no Space Ranger runs"):
        main(["init", str(tmp_path / "project"), "--runs", str(tmp_path)])


def test_the_doctor_checks_versions_and_names_a_broken_config(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main(["init", "."])
    (tmp_path / "config/config.yaml").write_text("mapping:\n\tcells_per_spot: 8\n")

    with pytest.raises(SystemExit, match="1"):
        main(["doctor"])

    said = capsys.readouterr().out
    assert "ok   Versions: spotatlas" in said
    assert "FAIL Config: config/config.yaml is not valid YAML" in said


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def write_half():
        with atomic(tmp_path / "a.txt") as partial:
            partial.write_text("half")
            raise OSError("disk full")

    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        write_half()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_text_in_a_table_is_never_a_formula(tmp_path):
    write_csv(tmp_path / "a.csv", pd.DataFrame({"=A1": pd.Categorical(["@x", "ok"]), "n": [-1.5, 2]}))
    assert (tmp_path / "a.csv").read_text() == "'=A1,n\n'@x,-1.5\nok,2\n"

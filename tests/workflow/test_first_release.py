"""All that release 0.1.0 offered still works. project.tar.xz holds a project that it finished."""

import json
import shutil
import tarfile
from functools import reduce

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import yaml

import spotatlas
from spotatlas.cli import main
from spotatlas.cli.simulate import make_section
from spotatlas.config import Settings, parse_settings
from tests.project import ROOT, Project, merged, trained

pytestmark = pytest.mark.xdist_group("first release")
SAME_NUMBERS = "proportions", "cells", "section_summary"


def unpacked(folder):
    project = Project(folder, n_genes=100, n_types=3)
    with tarfile.open(ROOT / "tests/fixtures/format_1/project.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    project.config = yaml.safe_load((folder / "config/config.yaml").read_text())
    project.rows = pd.read_csv(folder / "config/samples.tsv", sep="\t").to_dict("records")
    return project


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return unpacked(tmp_path_factory.mktemp("stored"))


@pytest.fixture(scope="module")
def upgraded(stored, tmp_path_factory):
    project = stored.copy(tmp_path_factory.mktemp("upgraded"))
    project.announced, project.first_run = project.run("--dry-run"), project.run()
    return project


def test_every_config_key_is_still_there_with_its_default_and_its_choices(stored):
    schema = json.loads((stored.folder / "config/config.schema.json").read_text())
    least = {"reference": {"path": "a.h5ad"}, "mapping": {"cells_per_spot": 8}}

    def check(old, group, values, path):
        for name, rule in old["properties"].items():
            if "$ref" in rule:
                inner = schema["$defs"][rule["$ref"].rpartition("/")[2]]
                check(inner, group.model_fields[name].annotation, values[name], [*path, name])
                continue
            assert group.model_fields[name].is_required() == ("default" not in rule)
            assert name in ("path", "cells_per_spot") or values[name] == rule["default"], name
            for choice in rule.get("enum", []):
                change = reduce(lambda inner, key: {key: inner}, reversed(path), {name: choice})
                parse_settings(merged(least, change))

    check(schema, Settings, parse_settings(least).model_dump(), [])
    assert parse_settings(merged(least, {"mapping": {"assays": {"HD": {"cells_per_spot": 1, "detection_alpha": 5}}}}))


def test_the_stored_results_open_before_any_run(stored):
    section = spotatlas.read_section(stored.results, "B")
    assert (section.X != ad.read_h5ad(stored.folder / "data/B.h5ad").X).nnz == 0
    assert section.uns["spatial"]["B"]["images"]["hires"].shape == (30, 30, 3)
    genes = spotatlas.expression_by_type(stored.results / "atlas.h5ad", "B", ["GENE7"])
    assert 0.5 < sum(genes.layers.values()).sum() / genes.X.sum() <= 1


@pytest.mark.slow
def test_upgrading_trains_nothing_and_changes_no_estimate(stored, upgraded):
    assert not trained(upgraded.announced)
    assert not trained(upgraded.first_run)
    before, after = stored.atlas(), upgraded.atlas()
    pd.testing.assert_frame_equal(after.obs[before.obs.columns], before.obs)
    for key in before.obsm:
        # The last bit of NumPy's exp depends on the processor.
        np.testing.assert_allclose(after.obsm[key], before.obsm[key], rtol=1e-6)
    assert "detection_alpha = 20 (200 for B)" in (upgraded.results / "methods.txt").read_text()
    assert {check["name"]: check["status"] for check in upgraded.json("qc.json")["checks"]}["seams"] != "pass"
    assert "missing provenance" not in upgraded.run("--dry-run")
    assert "Nothing to be done" in upgraded.console()


@pytest.mark.slow
def test_every_output_keeps_its_name_and_its_columns(stored, upgraded):
    def names_in(path):
        if path.suffix == ".h5ad":
            with h5py.File(path) as file:
                file.visit((found := []).append)
            return set(found)
        return json_keys(json.loads(path.read_text())) if path.suffix == ".json" else set()

    for old in stored.results.rglob("[!.]*.*"):
        name = old.relative_to(stored.results)
        if name.parts[0] not in ("work", "pilot"):
            assert names_in(old) <= names_in(upgraded.results / name), name
            assert (upgraded.results / name).stat().st_size
        if name.parts[0] != "work" and old.suffix == ".csv":
            before, after = pd.read_csv(old), pd.read_csv(upgraded.results / name)
            assert list(after)[: before.shape[1]] == list(before), name
            if old.stem in SAME_NUMBERS:
                pd.testing.assert_frame_equal(after[before.columns], before)
    checks = [{check["name"] for check in each.json("qc.json")["checks"]} for each in (stored, upgraded)]
    assert checks[0] <= checks[1]


def json_keys(value, prefix=""):
    if isinstance(value, dict):
        return {f"{prefix}/{key}" for key in value}.union(*(json_keys(v, f"{prefix}/{k}") for k, v in value.items()))
    return set().union(*(json_keys(entry, prefix) for entry in value)) if isinstance(value, list) else set()


@pytest.mark.slow
def test_every_target_and_command_runs(stored, upgraded, tmp_path, monkeypatch, capsys):
    project = upgraded.copy(tmp_path)
    files = "results/signatures.csv", "results/work/fits/1.npz", "results/qc.json"
    console = project.run("all", "project", "atlas", "plan", *files)
    assert "48 spots in 4 sections" in console
    assert not trained(console)
    assert trained(project.configure(mapping={"max_steps": 3}).run("pilot")) == {"fit_pilot"}
    assert json_keys(stored.json("pilot/pilot.json")) <= json_keys(project.json("pilot/pilot.json"))

    monkeypatch.chdir(tmp_path)
    main(["init", "second", "--runs", "data"])
    main(["demo"])
    for arguments in (["--version"], ["doctor"]):
        with pytest.raises(SystemExit):
            main(arguments)
    assert "ok   Config" in capsys.readouterr().out
    assert (tmp_path / "second/slurm-gpu/config.yaml").exists()
    assert (tmp_path / "demo/reference.h5ad").exists()


@pytest.mark.slow
def test_the_kept_fits_outlive_a_new_plan_until_the_user_asks_for_pooled_ones(upgraded, tmp_path):
    project = upgraded.copy(tmp_path)
    (project.results / "plan.json").unlink()
    assert not trained(project.run("atlas"))

    (project.results / "plan.json").unlink()
    shutil.rmtree(project.results / "work/globals")
    assert trained(project.run("atlas")) == {"fit_globals", "fit_chunk"}
    assert project.json("plan.json")["assays"][0]["globals_chunks"] == ["1", "2"]


@pytest.mark.slow
def test_a_new_name_for_a_type_reuses_the_kept_regression_and_fits(stored, upgraded, tmp_path):
    project = upgraded.copy(tmp_path).configure(reference={"rename_types": {"Type 03": "Type 03 {late}"}})
    project.run("atlas")
    assert all("reusing" in project.log(name) for name in ("fit_reference", "fit_globals/1", "fit_chunk/2"))
    np.testing.assert_array_equal(project.atlas().obsm["cells"], stored.atlas().obsm["cells"])
    assert list(project.atlas().obsm["cells"])[-1] == "Type 03 {late}"


@pytest.mark.slow
def test_upgrading_trains_nothing_also_without_the_checkpoints(stored, tmp_path):
    project = stored.copy(tmp_path)
    shutil.rmtree(project.results / "work/checkpoints")
    assert not trained(project.run("atlas"))


@pytest.mark.slow
@pytest.mark.parametrize("has_checkpoints", [True, False])
def test_what_was_changed_along_with_the_upgrade_is_fitted_again(stored, tmp_path, has_checkpoints):
    project = stored.copy(tmp_path).configure(mapping={"max_steps": 5})
    if not has_checkpoints:
        shutil.rmtree(project.results / "work/checkpoints")
    assert trained(project.run("atlas")) == {"fit_globals", "fit_chunk"}
    assert project.fit(2).record.steps == 5


@pytest.mark.slow
def test_the_stored_run_is_extended_and_the_methods_say_how_each_part_was_fitted(stored, tmp_path):
    project = stored.copy(tmp_path)
    shutil.copy(project.results / "atlas.h5ad", tmp_path / "first.h5ad")
    project.add_section(
        "E", make_section(project.tissue, 12, seed=9), donor="D5", condition="treated", detection_alpha=50
    )
    project.configure(mapping={"extend": "first.h5ad", "cells_per_spot": 99, "max_steps": 6}, seed=4).run()

    np.testing.assert_array_equal(project.atlas().obsm["cells"][:48], stored.atlas().obsm["cells"])
    old, new = (project.results / "methods.txt").read_text().split("1 section (E) was fitted later")
    for words in ("adjusting for batch", "4 sections (A, B, C, D) were fitted in 2 chunks", "(200 for B)", "seed 0"):
        assert words in old
    for words in ("N_cells_per_location = 8 and detection_alpha = 50.", "up to 6 steps, with seed 4"):
        assert words in new

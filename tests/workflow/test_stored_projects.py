"""What earlier releases offered still works. Each archive holds a project that one of them finished."""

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
from spotatlas.atlas.reader import AtlasFile
from spotatlas.cli import main
from spotatlas.cli.simulate import make_section
from spotatlas.config import Settings, parse_settings
from spotatlas.model.versions import MODEL_VERSIONS
from tests.project import ROOT, Project, merged, trained

pytestmark = pytest.mark.xdist_group("stored projects")
ARCHIVES = {"0.1.0": "project.tar.xz", "0.2.0": "project-0.2.0.tar.xz"}
# With all beneath them. Both projects get today's default model, which has other parameters than theirs had.
RETIRED = {
    "plan.json": {"/respells_genes"},
    "qc.json": {"/unexplained"},  # `unknown_types` has taken its place
    "atlas.h5ad": {"uns/spotatlas/config/cluster", "uns/spotatlas/models/0/sites", "uns/spotatlas/self_test/noise_"},
}


@pytest.fixture(scope="module", params=ARCHIVES)
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    project = Project(folder, n_genes=100, n_types=3)
    with tarfile.open(ROOT / "tests/fixtures/format_1" / ARCHIVES[request.param]) as archive:
        archive.extractall(folder, filter="data")
    project.config = yaml.safe_load((folder / "config/config.yaml").read_text())
    project.rows = pd.read_csv(folder / "config/samples.tsv", sep="\t").to_dict("records")
    return project


@pytest.fixture(scope="module")
def upgraded(stored, tmp_path_factory):
    project = stored.copy(tmp_path_factory.mktemp("upgraded"))
    project.announced, project.first_run = project.run("plan"), project.run()
    return project


def assert_opens_whole(results, data):
    section = spotatlas.read_section(results, "B")
    assert (section.X != ad.read_h5ad(data / "B.h5ad").X).nnz == 0
    assert section.uns["spatial"]["B"]["images"]["hires"].shape == (30, 30, 3)
    genes = spotatlas.expression_by_type(results / "atlas.h5ad", "B", ["GENE7"])
    assert 0.5 < sum(genes.layers.values()).sum() / genes.X.sum() <= 1


def published(results):
    """Each result's contents, by its name."""
    files = {path.relative_to(results): path for path in results.rglob("[!.]*.*")}
    internal = {"work", "checkpoints", "previous"}
    return {name: path.read_bytes() for name, path in files.items() if not internal & set(name.parts)}


def test_every_config_key_is_still_there_with_its_choices(stored):
    schema = json.loads((stored.folder / "config/config.schema.json").read_text())
    least = {"reference": {"path": "a.h5ad"}, "mapping": {"cells_per_spot": 8}}

    def check(old, group, values, path):
        for name, rule in old["properties"].items():
            if "$ref" in rule:
                inner = schema["$defs"][rule["$ref"].rpartition("/")[2]]
                check(inner, group.model_fields[name].annotation, values[name], [*path, name])
                continue
            assert not group.model_fields[name].is_required() or "default" not in rule
            assert name in ("path", "cells_per_spot", "priors") or values[name] == rule["default"], name
            for choice in rule.get("enum", []):
                change = reduce(lambda inner, key: {key: inner}, reversed(path), {name: choice})
                parse_settings(merged(least, change))

    check(schema, Settings, parse_settings(least).model_dump(), [])
    assert parse_settings(merged(least, {"mapping": {"assays": {"HD": {"cells_per_spot": 1, "detection_alpha": 5}}}}))


def test_the_stored_results_open_before_any_run(stored):
    assert_opens_whole(stored.results, stored.folder / "data")


@pytest.mark.slow
def test_an_earlier_model_is_fitted_again_as_the_plan_says_and_its_results_are_kept(stored, upgraded):
    assert "kept in results/previous/" in upgraded.announced
    assert not trained(upgraded.announced)
    assert "fit_chunk" in trained(upgraded.first_run)
    assert published(upgraded.results / "previous") == published(stored.results)
    assert_opens_whole(upgraded.results / "previous", stored.folder / "data")
    for model in AtlasFile(upgraded.results / "atlas.h5ad").models:
        assert model.training.versions["model"] == str(MODEL_VERSIONS[model.training.priors])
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

    for name in published(stored.results):
        old, new = stored.results / name, upgraded.results / name
        retired = tuple(RETIRED.get(str(name), ()))
        assert not {key for key in names_in(old) - names_in(new) if not key.startswith(retired)}, name
        assert new.stat().st_size
        if old.suffix == ".csv":
            assert set(pd.read_csv(old)) <= set(pd.read_csv(new)), name
    checks = [{check["name"] for check in each.json("qc.json")["checks"]} for each in (stored, upgraded)]
    assert checks[0] <= checks[1]


def json_keys(value, prefix=""):
    if isinstance(value, dict):
        return {f"{prefix}/{key}" for key in value}.union(*(json_keys(v, f"{prefix}/{k}") for k, v in value.items()))
    return set().union(*(json_keys(entry, prefix) for entry in value)) if isinstance(value, list) else set()


@pytest.mark.slow
@pytest.mark.parametrize("stored", ["0.1.0"], indirect=True)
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
@pytest.mark.parametrize("stored", ["0.1.0"], indirect=True)
def test_only_a_new_version_of_the_model_replaces_what_was_kept(stored, upgraded, tmp_path):
    project = upgraded.copy(tmp_path).configure(seed=5)
    project.run("atlas")
    assert "previous" not in (project.results / "plan.txt").read_text()
    assert published(project.results / "previous") == published(stored.results)

    with h5py.File(project.results / "atlas.h5ad", "r+") as file:
        file["uns/spotatlas/models/0/training/versions/model"][()] = "0"
    second = published(project.results)
    project.configure(seed=6).run("plan")
    project.run("plan")
    assert published(project.results / "previous") == second
    assert published(project.results / "previous/previous") == published(stored.results)


@pytest.mark.slow
@pytest.mark.parametrize("stored", ["0.1.0"], indirect=True)
def test_the_stored_run_is_extended_and_the_methods_say_how_each_part_was_fitted(stored, tmp_path):
    project = stored.copy(tmp_path)
    shutil.copy(project.results / "atlas.h5ad", tmp_path / "first.h5ad")
    project.add_section(
        "E", make_section(project.tissue, 12, seed=9), donor="D5", condition="treated", detection_alpha=50
    )
    project.configure(mapping={"extend": "first.h5ad", "max_steps": 6}, seed=4).run()

    np.testing.assert_array_equal(project.atlas().obsm["cells"][:48], stored.atlas().obsm["cells"])
    assert not (project.results / "previous/previous").exists()
    old, new = (project.results / "methods.txt").read_text().split("1 section (E) was fitted later")
    for words in ("adjusting for batch", "4 sections (A, B, C, D) were fitted in 2 chunks", "(200 for B)", "seed 0"):
        assert words in old
    for words in ("N_cells_per_location = 8 and detection_alpha = 50.", "up to 6 steps, with seed 4"):
        assert words in new

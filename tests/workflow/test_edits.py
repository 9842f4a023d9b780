"""After any edit, running a finished project again gives what a fresh run of it gives.

A few edits are made in a row. SPOTATLAS_EDITS=all tries each of them.
"""

import json
import os
import shutil
from functools import cache

import anndata as ad
import h5py
import numpy as np
import pytest

from benchmarks.runs import CPU
from spotatlas.config import Settings, parse_settings
from spotatlas.runtime.in_process import InProcessRun
from tests.project import Project, trained
from tests.workflow.edits import MAY_TRAIN, OTHER_KEYS, TRAIN_NOTHING, small_project

EDITS = TRAIN_NOTHING | MAY_TRAIN
PRIORS = "cell2location", "tuned"
# The atlas records these as they were at its merge, and is not merged again for them.
AT_THE_MERGE = tuple(
    f"uns/spotatlas/config/{key}" for key in ("cluster", "analysis", "mapping/device", "mapping/pilot")
)


def sequences():
    if os.environ.get("SPOTATLAS_EDITS") == "all":
        return [(priors, [name]) for priors in PRIORS for name in EDITS]
    return [
        ("cell2location", ["analysis.niches", "genes.cell_count_cutoff", "spots.segmented"]),
        ("tuned", ["section_table", "nuclei.column", "an obs value"]),
    ]


@pytest.fixture(scope="module")
def finished_with(tmp_path_factory):
    @cache
    def made(priors):
        project = small_project(tmp_path_factory.mktemp("finished"), priors)
        project.run()
        return project

    return made


@pytest.fixture
def finished(finished_with):
    return finished_with("cell2location")


def contents(results):
    """Every result, without the times and the memory that the fits took."""
    found = {}

    def read(name, node):
        if isinstance(node, h5py.Dataset) and not name.startswith(AT_THE_MERGE):
            found[f"{path.name}/{name}"] = repr(np.asarray(node[()]).tolist())

    for path in results.rglob("[!.]*.*"):
        name = str(path.relative_to(results))
        if path.suffix == ".h5ad":
            with h5py.File(path) as file:
                file.visititems(read)
        elif name == "qc.json":
            qc = json.loads(path.read_text())
            qc["checks"] = [check for check in qc["checks"] if check["name"] != "resources"]
            found[name] = qc | {"fits": [fit | {"seconds": 0, "peak_bytes": 0} for fit in qc["fits"]]}
        elif not name.startswith(("work/", "report.html")):
            found[name] = path.read_text()
    return found


def assert_as_if_fresh(project):
    fresh = project.folder / "fresh"
    shutil.rmtree(fresh, ignore_errors=True)
    run = InProcessRun(parse_settings(project.config), fresh)
    run.everything(CPU)
    ours, expected = contents(project.results), contents(fresh)
    assert [name for name in ours.keys() | expected.keys() if ours.get(name) != expected.get(name)] == []
    shutil.copy(project.results / "qc.json", fresh)  # the page shows those times
    run.report()
    assert (project.results / "report.html").read_bytes() == (fresh / "report.html").read_bytes()


@pytest.mark.slow
@pytest.mark.xdist_group("edits")
@pytest.mark.parametrize(("priors", "names"), sequences(), ids=str)
def test_an_edited_project_gives_what_a_fresh_run_gives(finished_with, tmp_path, monkeypatch, priors, names):
    project, rng = finished_with(priors).copy(tmp_path), np.random.default_rng(len("".join(names)))
    monkeypatch.chdir(tmp_path)
    for name in names:
        EDITS[name](project, rng)
        console = project.run()
        assert name in MAY_TRAIN or not trained(console), name
        assert_as_if_fresh(project)
    assert project.due() == set()


@pytest.mark.slow
@pytest.mark.xdist_group("edits")
@pytest.mark.parametrize("priors", PRIORS)
def test_all_the_edits_that_cannot_change_a_fit_train_nothing(finished_with, tmp_path, monkeypatch, priors):
    project, rng = finished_with(priors).copy(tmp_path), np.random.default_rng(0)
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(project.results / "work/checkpoints", ignore_errors=True)  # the tuned priors have none
    enter_at_the_merge = ["a section's detection_alpha", "nuclei.column"] if priors == "tuned" else []
    for edit in [*TRAIN_NOTHING.values(), *map(MAY_TRAIN.get, enter_at_the_merge)]:
        edit(project, rng)

    assert not trained(project.run())
    assert_as_if_fresh(project)


@pytest.mark.slow
@pytest.mark.xdist_group("edits")
def test_new_coordinates_and_obs_values_reach_the_atlas(finished, tmp_path):
    project = finished.copy(tmp_path)
    section = ad.read_h5ad(tmp_path / "section1.h5ad")
    section.obsm["spatial"] += 1000
    section.obs["counted"] = 99
    section.write_h5ad(tmp_path / "section1.h5ad")

    assert not trained(project.run("atlas"))

    own = project.atlas()[project.atlas().obs["section"] == "B"]
    np.testing.assert_array_equal(own.obsm["spatial"], section.obsm["spatial"])
    assert set(own.obs["counted"]) == {99}
    assert len(list(project.results.glob("work/sections/*.h5"))) == 4


@pytest.mark.slow
@pytest.mark.xdist_group("edits")
def test_raising_max_steps_trains_further_also_where_the_plans_estimate_stays(finished, tmp_path):
    project = finished.copy(tmp_path).configure(mapping={"max_steps": 2500})
    before = project.run("plan") and project.json("plan.json")["chunks"]
    project.configure(mapping={"max_steps": 5000}).run("plan")
    for old, new in zip(before, project.json("plan.json")["chunks"], strict=True):
        assert old["minutes"] == new["minutes"]
        assert old["fingerprint"] != new["fingerprint"]

    assert trained(project.configure(mapping={"max_steps": 7}).run("atlas")) == {"fit_globals", "fit_chunk"}
    assert project.fit(1).record.steps == 7


@pytest.mark.slow
@pytest.mark.xdist_group("edits")
def test_another_machine_does_not_cost_the_fits(tmp_path):
    project = Project(tmp_path, n_genes=80).configure(mapping={"priors": "cell2location", "max_steps": 4})
    project.add_section("A", 24).run("atlas")

    # As if it had been fitted on a GPU. Here it needs several chunks.
    plan = project.json("plan.json") | {"device": "cuda", "memory_gb": 80}
    (project.results / "plan.json").write_text(json.dumps(plan))
    too_little = (plan["chunks"][0]["estimated_bytes"] - 1000) / 2**30
    (project.results / "work/memory.json").write_text(json.dumps({"cpu": too_little, "cuda": 80}))

    assert not trained(project.configure(spots={"min_counts": 2}).run("atlas"))
    assert "80 genes, 1 chunk" in (project.results / "plan.txt").read_text()
    assert "80 genes, 2 chunks" in project.configure(seed=1).run("plan")
    assert not trained(project.configure(seed=0).run("atlas"))


def test_every_config_key_has_an_edit():
    def keys(group, prefix=""):
        for name, field in group.model_fields.items():
            if hasattr(field.annotation, "model_fields") and prefix + name not in EDITS:
                yield from keys(field.annotation, f"{prefix}{name}.")
            else:
                yield prefix + name

    assert set(keys(Settings)) - set(EDITS) == OTHER_KEYS

"""A damaged file, a full disk or a killed job costs neither the last results nor any training."""

import os
import shutil
import time

import anndata as ad
import numpy as np
import pytest

import spotatlas
from tests.project import Project, rules_in, trained

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("damage")]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("a {project}"), n_genes=80).use_reference(method="means")
    project.add_section("A", 12).add_section("B", 12)
    project.configure(mapping={"priors": "cell2location", "max_steps": 4}, chunking={"max_spots": 12})
    assert {"ingest", "plan_chunks", "merge", "report"} < project.due()  # a dry run before there is a plan
    project.run()
    return project


def truncate(project, *patterns):
    for pattern in patterns:
        path = min(project.results.glob(pattern))
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_truncated_intermediates_are_made_again(finished, tmp_path):
    project = finished.copy(tmp_path)
    work = "sections/section-A*", "reference_summary.npz", "selection.npz", "fits/1.npz", "fits/2.json", "globals/*.npz"
    truncate(project, "plan.json", "signatures.csv", *(f"work/{pattern}" for pattern in work))

    console = project.run("atlas")

    assert "Step " not in console
    np.testing.assert_array_equal(project.atlas().obsm["cells"], finished.atlas().obsm["cells"])
    assert spotatlas.read_section(project.results, "A").X.sum() == ad.read_h5ad(tmp_path / "section0.h5ad").X.sum()


def test_a_truncated_plan_alone_is_made_again_and_trains_nothing(finished, tmp_path):
    project = finished.copy(tmp_path)
    truncate(project, "plan.json")
    assert "plan_chunks" in project.due()
    assert not trained(project.run("atlas"))
    assert project.json("plan.json") == finished.json("plan.json")


def test_what_was_deleted_is_made_again_and_hides_no_edit(finished, tmp_path):
    project, path = finished.copy(tmp_path), tmp_path / "section0.h5ad"
    lost = "plan.json", "work/sections/index.json", "work/reference_summary.npz"
    for name in lost:
        (project.results / name).unlink()
    section = ad.read_h5ad(path)
    section.obs["remark"] = "new"
    section.write_h5ad(path)
    os.utime(path, (1e9, 1e9))

    assert not trained(project.run("atlas"))

    assert all((project.results / name).exists() for name in lost)
    assert project.atlas().obs["remark"].iloc[0] == "new"


def test_a_missing_result_is_not_made_from_the_fits_of_before_an_edit(finished, tmp_path):
    project = finished.copy(tmp_path).configure(mapping={"max_steps": 5})
    (project.results / "atlas.h5ad").unlink()

    console = project.run("atlas", "--prioritize", "merge", "--scheduler", "greedy")

    assert console.index("rule merge:") > console.rindex("rule fit_chunk:")
    assert project.atlas().uns["spotatlas"]["models"]["0"]["training"]["steps"] == 5


def test_a_deleted_table_is_made_again(finished, tmp_path):
    project = finished.copy(tmp_path)
    for name in ("tables/cells.csv", "pseudobulk.h5ad"):
        (project.results / name).unlink()
    assert project.due() == {"analyse", "examine", "export_tables", "report", "project"}


def test_a_file_dated_in_the_future_is_read_once(finished, tmp_path):
    project = finished.copy(tmp_path)
    os.utime(tmp_path / "section0.h5ad", (time.time() + 9 * 3600,) * 2)
    assert "ingest" in rules_in(project.run("plan"))
    assert project.due("plan") <= {"plan"}


def test_a_result_that_is_given_as_an_input_is_refused_and_kept(finished, tmp_path):
    project = finished.copy(tmp_path).configure(spots={"exclude": "results/dropped_spots.csv"})
    assert "spots.exclude is results/dropped_spots.csv, which this run would replace" in project.run(fails=True)
    assert (project.results / "dropped_spots.csv").exists()


def test_damage_inside_a_fit_is_named_with_a_cure_that_works(finished, tmp_path):
    project = finished.copy(tmp_path)
    fit = project.results / "work/fits/1.npz"
    fit.write_bytes(fit.read_bytes()[:2000] + bytes(500) + fit.read_bytes()[2500:])

    console = project.run("atlas", fails=True)

    assert "Delete results/work/fits/1.npz, and run again" in console
    assert "Unexpected" not in console
    fit.unlink()
    assert "Step " not in project.run("atlas")


def test_the_last_results_open_whole_after_a_run_that_failed(finished, tmp_path):
    project, before = finished.copy(tmp_path), spotatlas.read_section(finished.results, "A")
    section = ad.read_h5ad(tmp_path / "section0.h5ad")
    (tmp_path / "section0.h5ad").write_text("broken")
    assert "section0.h5ad is truncated" in project.run(fails=True)
    assert (spotatlas.read_section(project.results, "A").X != before.X).nnz == 0

    section[3:].copy().write_h5ad(tmp_path / "section0.h5ad")  # read without fault, and then the plan fails
    assert "ingest" in rules_in(project.configure(spots={"min_counts": 10**6}).run(fails=True))
    assert (spotatlas.read_section(project.results, "A").X != before.X).nnz == 0


def published(project):
    files = [path for path in project.results.rglob("[!.]*.*") if "work" not in path.relative_to(project.results).parts]
    return {path: path.read_bytes() for path in files if not path.name.startswith("plan.")}


@pytest.mark.parametrize("small_disk", ["16m"], indirect=True)
@pytest.mark.parametrize("free", [0, 100_000])
def test_a_full_disk_is_named_and_costs_no_result(finished, small_disk, tmp_path_factory, free):
    project = finished.copy(small_disk).configure(output={"counts": True})
    project.console_file = tmp_path_factory.mktemp("elsewhere") / "console.txt"
    before = published(project)
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - free))

    console = project.run(fails=True, detail=())

    assert "no space left on its disk" in console.splitlines()[-1]
    assert "Traceback" not in console
    assert published(project) == before
    (small_disk / "filler").unlink()
    assert not trained(project.run())
    assert project.atlas().X is not None


def test_a_job_that_fails_keeps_its_last_outputs_and_stays_due(finished, tmp_path):
    project = finished.copy(tmp_path)
    before, fit = published(project), project.results / "work/fits/1.npz"
    sound, status = fit.read_bytes(), fit.stat()

    def rewrite_unnoticed(contents):
        fit.write_bytes(contents)
        os.utime(fit, ns=(status.st_atime_ns, status.st_mtime_ns))

    rewrite_unnoticed(bytes(len(sound)))
    console = project.configure(output={"counts": True}).run(fails=True, detail=())
    assert console.splitlines()[-2] == "logs/merge.log says:"
    assert console.endswith("Delete results/work/fits/1.npz, and run again.\n")
    assert published(project) == before

    rewrite_unnoticed(sound)
    assert "merge" in project.configure(output={"counts": False}).due()  # it may have replaced some of its outputs


def test_forcing_trains_again_once_the_checkpoints_are_deleted(finished, tmp_path):
    project = finished.copy(tmp_path)
    shutil.rmtree(project.results / "work/checkpoints")
    assert project.due() == set()
    assert "Step 4 of 4" in project.run("atlas", "--forcerun", "fit_chunk")

"""Splitting a fit, killing it, and sharing it between ranks.

Fits are compared by their proportions. The counts do not identify a spot's total, which moves by several percent when
one of the model's groups of types specialises, as happens by chance with this seed.
"""

import os
import re
import signal
import time

import numpy as np
import pandas as pd
import pytest

from benchmarks.measures import correlation, proportions
from tests.project import Project

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("chunks")]
MEANS = "means_cell_abundance_w_sf"
CHECKPOINT = "results/work/checkpoints/[!.]*.pt"


@pytest.fixture(scope="module")
def joint(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("joint"), n_genes=800).configure(mapping={"priors": "cell2location"})
    for name in ("A", "B"):
        project.add_section(name, 400)
    project.run("atlas")
    return project


def unfitted(project, folder):
    project = project.copy(folder)
    for path in [*project.results.glob("work/checkpoints/*"), *project.results.glob("work/fits/*")]:
        path.unlink()
    (project.results / "atlas.h5ad").unlink()
    return project


def test_the_atlas_is_near_the_truth(joint):
    atlas = joint.atlas()
    assert correlation(atlas.obsm["proportions"], proportions(joint.true_abundance(atlas))) > 0.97


def test_four_chunks_give_the_joint_answer_without_seams(joint, tmp_path):
    split = joint.copy(tmp_path).configure(chunking={"max_spots": 200})
    split.run("atlas")

    whole, atlas = joint.atlas().obsm[MEANS], split.atlas()
    chunks = split.json("plan.json")["chunks"]
    scale = atlas.obsm[MEANS].sum(axis=1).groupby(atlas.obs["chunk"], observed=True).sum()
    scale /= whole.sum(axis=1).groupby(atlas.obs["chunk"], observed=True).sum()
    r = correlation(atlas.obsm["proportions"], joint.atlas().obsm["proportions"])
    spread = scale.max() / scale.min() - 1
    print(f"r {r:.4f}, chunk scales within {spread:.2%}")
    assert [(chunk["n_spots"], chunk["n_seam_spots"]) for chunk in chunks] == [(200, 10)] * 4
    assert (pd.crosstab(atlas.obs["section"], atlas.obs["chunk"]) == 100).all(axis=None)
    assert r >= 0.999
    assert spread <= 0.02


def test_after_kill_9_a_fit_resumes_and_gives_the_same_bits(joint, tmp_path):
    project = unfitted(joint, tmp_path)
    process = project.start("atlas")
    project.wait_for(process, CHECKPOINT)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()

    assert "was cut short" in project.run("atlas")

    assert "Resuming from step" in project.log("fit_chunk/1")
    np.testing.assert_array_equal(project.atlas().obsm[MEANS], joint.atlas().obsm[MEANS])


@pytest.fixture(scope="module")
def killed_rank(joint, tmp_path_factory):
    """A run on two ranks of which one was killed, and the seconds until the workflow ended."""
    project = unfitted(joint, tmp_path_factory.mktemp("ranks")).configure(mapping={"gpus": 2})
    process = project.start("atlas")
    project.wait_for(process, CHECKPOINT)
    os.kill(int(re.search(r"\[rank 1\] Process (\d+)", project.log("fit_chunk/1"))[1]), signal.SIGKILL)
    killed = time.monotonic()
    project.finish(process, fails=True)
    return project, time.monotonic() - killed


def test_a_killed_rank_ends_the_job_with_a_message(killed_rank):
    project, seconds = killed_rank
    assert "Rank 1 of the 2 in this fit died" in project.console()
    assert seconds < 60


@pytest.mark.parametrize("ranks", [2, 1])
def test_the_fit_resumes_on_any_number_of_ranks_and_agrees_with_one(joint, killed_rank, tmp_path, ranks):
    project = killed_rank[0].copy(tmp_path).configure(mapping={"gpus": ranks})

    project.run("atlas")

    assert "Resuming from step" in project.log("fit_chunk/1")
    assert project.fit(1).record.device.endswith("x 2") == (ranks == 2)
    r = correlation(project.atlas().obsm["proportions"], joint.atlas().obsm["proportions"])
    print(f"r {r:.4f}")
    assert r >= 0.999

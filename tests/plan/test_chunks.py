import numpy as np
import pandas as pd
import pytest

from spotatlas.core.errors import UserError
from spotatlas.core.units import GIB
from spotatlas.plan.budget import Budget, fewest_chunks
from spotatlas.plan.chunks import assign_chunks, assign_seams
from spotatlas.plan.costs import Shape, device_bytes, minutes
from spotatlas.runtime.memory import find_budget

ATLAS = Shape(spots=500_000, genes=12_000, types=30, sections=200, distinct_counts=10**7)


@pytest.mark.parametrize("seed", range(20))
def test_chunks_are_even_in_every_stratum(seed):
    rng = np.random.default_rng(seed)
    n_spots, n_chunks = rng.integers(300, 3000), rng.integers(2, 9)
    strata = pd.DataFrame({"section": rng.integers(5, size=n_spots), "region": rng.choice(["a", "b", None], n_spots)})

    chunk = assign_chunks(strata, n_chunks=n_chunks, seed=seed)
    seam = assign_seams(chunk, n_chunks=n_chunks, seed=seed)

    for rows in (np.zeros(n_spots), strata["section"], [strata["section"], strata["region"].astype(str)]):
        table = pd.crosstab(rows, chunk)
        assert (table.max(axis=1) - table.min(axis=1)).max() <= 1
    assert (seam >= 0).sum() == min(300, n_spots // 20)
    assert (seam != chunk).all()


def test_the_first_chunk_has_a_spot_of_even_the_smallest_section():
    strata = pd.DataFrame({"section": ["big"] * 97 + ["x", "y", "z"]})
    chunk = assign_chunks(strata, n_chunks=5, seed=0)
    assert set(strata["section"][chunk == 0]) == {"big", "x", "y", "z"}
    assert np.bincount(chunk).tolist() == [20] * 5


@pytest.mark.parametrize("gib", [6, 10, 16, 80])
def test_the_plan_takes_the_fewest_chunks_that_fit(gib):
    def needed(n_chunks):
        return device_bytes("fused", "cuda", Shape(**vars(ATLAS) | {"spots": 500_000 // n_chunks})) / GIB

    n_chunks = fewest_chunks(ATLAS, assay="a", budget=Budget("cuda", gib, "stated"), engine="fused", max_spots=None)

    assert needed(n_chunks) <= gib
    assert n_chunks == 1 or needed(n_chunks - 1) > gib


def test_several_gpus_count_their_memory_together():
    budget, four = Budget("cuda", 10, "stated"), Shape(**vars(ATLAS) | {"ranks": 4})
    assert [
        fewest_chunks(shape, assay="a", budget=budget, engine="fused", max_spots=None) for shape in (ATLAS, four)
    ] == [2, 1]


@pytest.mark.parametrize(
    ("budget", "max_spots", "message"),
    [
        (Budget("cuda", 2, "stated"), None, "no chunk of assay 'a' fits in 2 GiB.*Raise chunking.memory_gb"),
        (Budget("cuda", 10, "assumed"), None, "Set chunking.memory_gb to the GiB of one GPU"),
        (Budget("cuda", 80, "stated"), 10, "Raise it to at least 500"),
    ],
)
def test_a_plan_that_cannot_work_says_what_to_change(budget, max_spots, message):
    with pytest.raises(UserError, match=message):
        fewest_chunks(ATLAS, assay="a", budget=budget, engine="fused", max_spots=max_spots)


def test_memory_is_stated_or_assumed_under_slurm_and_else_detected_once(tmp_path):
    kept = tmp_path / "memory.json"
    assert find_budget(None, asked="cuda", on_cluster=True, kept=kept) == Budget("cuda", 10, "assumed")
    assert find_budget(40, asked="cuda", on_cluster=True, kept=kept).gib == 40
    assert not kept.exists()

    assert find_budget(None, asked="cpu", on_cluster=False, kept=kept).gib > 0
    kept.write_text('{"cpu": 3.5}')
    assert find_budget(None, asked="cpu", on_cluster=False, kept=kept) == Budget("cpu", 3.5, "detected")


@pytest.mark.parametrize(
    ("shape", "measured_step"),
    [
        (Shape(4000, 12_000, 30, 1, 0), 0.015),
        (Shape(100_000, 12_000, 30, 25, 0), 0.217),
        (Shape(400_000, 12_000, 30, 1, 0, density=0.01), 0.55),
    ],
    ids=["one section", "many sections", "sparse"],
)
def test_the_expected_time_is_a_little_above_that_of_the_benchmarks(shape, measured_step):
    longer, shorter = (minutes("fused", "cpu", shape, max_steps=steps) for steps in (1001, 1))
    assert 1 < 60 * (longer - shorter) / (1000 * measured_step) < 1.7

"""What must not change the answer: the chunks, the guess of the cells in a spot, and sections that join later."""

import shutil

import h5py
import numpy as np
import pytest
from anndata.io import read_elem, write_elem

from benchmarks import runs
from benchmarks.measures import correlation
from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.errors import UserError
from spotatlas.model.tuned import learning
from spotatlas.model.tuned.unknown import find_populations
from tests.model import tissues

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("same answer")]
LEVELS = tissues.signatures(5)
GIVEN = LEVELS.iloc[:, :4]  # so the fit has an unknown population too
SECTIONS = {
    name: tissues.section(LEVELS, tissues.niches(200, 5, seed=seed), seed=seed, leak=0.1)
    for seed, name in enumerate("AB")
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return tissues.fit(tmp_path_factory.mktemp("finished"), SECTIONS, GIVEN)


def test_four_chunks_equal_one(finished, tmp_path):
    split = tissues.fit(tmp_path, SECTIONS, GIVEN, chunking={"max_spots": 100})
    assert split.obs["chunk"].nunique() == 4
    for key in finished.keys("obsm"):
        np.testing.assert_allclose(split.read(f"obsm/{key}"), finished.read(f"obsm/{key}"), atol=1e-4, err_msg=key)
    checks = runs.judge(tmp_path)["checks"]
    assert (checks["seams"]["status"], checks["convergence"]["status"]) == ("pass", "pass")


def test_the_guess_of_the_cells_in_a_spot_hardly_moves_the_proportions(tmp_path):
    few, many = (tissues.fit(tmp_path / str(n), SECTIONS, LEVELS, mapping={"cells_per_spot": n}) for n in (5, 30))
    assert np.abs(few.values("proportions") - many.values("proportions")).sum(axis=1).mean() / 2 < 0.05
    assert [each.values("cells").sum(axis=1).mean() for each in (few, many)] == pytest.approx([5, 30], rel=1e-3)


def test_an_extension_keeps_the_old_numbers_and_maps_the_same_unknown_population(finished, tmp_path):
    sections = {"new": tissues.section(LEVELS, tissues.niches(100, 5, seed=7), seed=7, leak=0.1), **SECTIONS}
    atlas = tissues.fit(tmp_path, sections, GIVEN, mapping={"extend": str(finished.path)})
    is_old = (atlas.obs["section"] != "new").to_numpy()
    for key in finished.keys("obsm"):
        np.testing.assert_array_equal(np.asarray(atlas.read(f"obsm/{key}"))[is_old], finished.read(f"obsm/{key}"))
    assert len(finished.unknown_types) == 1
    assert list(atlas.unknown_types["genes"]) == list(finished.unknown_types["genes"])
    true = tissues.true_shares(atlas, sections)["Type 05"]
    assert correlation(atlas.obs["unknown_share"][~is_old], true[~is_old]) >= 0.75

    checks = runs.judge(tmp_path)["checks"]
    assert (checks["new_sections"]["status"], checks["convergence"]["status"]) == ("pass", "not_measured")
    assert "The new sections were not searched" in checks["reference_fit"]["reason"]


def test_an_atlas_that_does_not_say_which_shares_are_lower_bounds_opens_and_is_extended(finished, tmp_path):
    older = shutil.copy(finished.path, tmp_path / "older.h5ad")
    with h5py.File(older, "r+") as file:
        stored = file["uns/spotatlas"]
        write_elem(stored, "unknown_types", read_elem(stored["unknown_types"]).drop(columns="is_lower_bound"))
        del stored["models/0/tuned/is_lower_bound"]
    sections = {"new": tissues.section(LEVELS, tissues.niches(100, 5, seed=7), seed=7, leak=0.1), **SECTIONS}
    for atlas in (AtlasFile(older), tissues.fit(tmp_path, sections, GIVEN, mapping={"extend": str(older)})):
        assert list(atlas.unknown_types["genes"]) == list(finished.unknown_types["genes"])
        assert list(atlas.unknown_types["is_lower_bound"]) == [True]


def test_the_chunks_of_an_extension_do_not_change_it(finished, tmp_path):
    sections = {"new": tissues.section(LEVELS, tissues.niches(200, 5, seed=7), seed=7, leak=0.1), **SECTIONS}
    one, four = (
        tissues.fit(
            tmp_path / str(n), sections, GIVEN, mapping={"extend": str(finished.path)}, chunking={"max_spots": n}
        )
        for n in (200, 50)
    )
    np.testing.assert_allclose(four.values("cells"), one.values("cells"), atol=1e-3)


def test_independent_chunks_name_a_population_once(tmp_path):
    atlas = tissues.fit(tmp_path, SECTIONS, GIVEN, chunking={"max_spots": 200, "globals": "independent"})
    assert list(atlas.unknown_types["name"]) == ["unknown_1"]
    assert correlation(atlas.table("unknown")["unknown_1"], tissues.true_shares(atlas, SECTIONS)["Type 05"]) >= 0.75


@pytest.mark.parametrize("are_sure", [(True, False), (False, True), (True, True)])
def test_a_share_is_a_lower_bound_if_any_independent_chunks_is(tmp_path, monkeypatch, are_sure):
    turns = iter(are_sure)

    def find(*given):
        found = find_populations(*given)
        return found._replace(is_apart=found.is_apart & next(turns))

    monkeypatch.setattr(learning, "find_populations", find)
    atlas = tissues.fit(tmp_path, SECTIONS, GIVEN, chunking={"max_spots": 260, "globals": "independent"})
    assert list(atlas.unknown_types["is_lower_bound"]) == [not all(are_sure)]


def test_populations_keep_their_genes_and_flags_when_numbered_by_size(tmp_path, monkeypatch):
    def find(*given):
        """The smaller comes first, and only it is not sure."""
        found = find_populations(*given)
        order = np.argsort(found.search.counts()[:, -len(found.members) :].sum(axis=0) @ found.members)
        members = found.members[:, order]
        is_apart = found.is_apart & (members[:, 0] == 0)
        return found._replace(
            members=members, is_apart=is_apart, novelty=found.novelty[order], nearest_types=found.nearest_types[order]
        )

    monkeypatch.setattr(learning, "find_populations", find)
    sections = {"A": tissues.section(LEVELS, tissues.niches(400, 5) * [1, 1, 1, 1, 3])}
    atlas = tissues.fit(tmp_path, sections, LEVELS.iloc[:, :3])
    true, table = tissues.true_shares(atlas, sections), atlas.unknown_types.set_index("name")
    assert list(table["is_lower_bound"]) == [False, True]
    for name, kind in (("unknown_1", 4), ("unknown_2", 3)):
        assert correlation(atlas.table("unknown")[name], true.iloc[:, kind]) >= 0.75
        assert LEVELS.index.get_loc(table.loc[name, "genes"].split(", ")[0]) // tissues.MARKERS == kind


def test_a_section_of_nearly_only_unknown_cells_has_an_ordinary_background(finished, tmp_path):
    cells = np.outer(np.ones(100, int), [0, 0, 0, 0, 8]) + np.outer(np.arange(100) % 5 == 0, [1, 0, 0, 0, 0])
    sections = SECTIONS | {"tumour": tissues.section(LEVELS, cells, seed=9, leak=0.1)}
    detection = tissues.fit(tmp_path, sections, GIVEN).obs.groupby("section", observed=True)["detection"].median()
    assert detection.max() < 2 * detection.min()


def test_an_atlas_of_the_former_tuned_priors_is_not_extended(finished, tmp_path):
    former = shutil.copy(finished.path, tmp_path / "former.h5ad")
    with h5py.File(former, "r+") as file:
        del file["uns/spotatlas/models/0/tuned"]
    assert AtlasFile(former).models[0].training.priors == "tuned"
    with pytest.raises(UserError, match=r"an earlier version of the tuned priors.*Unset mapping\.extend"):
        tissues.plan(tmp_path, SECTIONS, GIVEN, mapping={"extend": str(former)})
    assert tissues.plan(tmp_path, SECTIONS, GIVEN).plan.extends is None


def test_edited_positions_change_the_merge_and_no_fit(finished, tmp_path):
    before, moved = finished.path.parents[1], {name: each.copy() for name, each in SECTIONS.items()}
    moved["A"].obsm["spatial"] = np.random.default_rng(0).permutation(moved["A"].obsm["spatial"])
    assert tissues.plan(tmp_path, moved, GIVEN).plan.chunks[0].fingerprint == (
        runs.load(before).plan.chunks[0].fingerprint
    )
    shutil.copytree(before / "results/work/fits", tmp_path / "results/work/fits")
    atlas = AtlasFile(runs.merge(tmp_path) / "results/atlas.h5ad")
    np.testing.assert_array_equal(atlas.coordinates[atlas.rows("A")], moved["A"].obsm["spatial"])
    assert np.abs(atlas.values("proportions") - finished.values("proportions")).max() > 1e-3

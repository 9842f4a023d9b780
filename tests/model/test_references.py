"""References as they come: with batches of another technology, with few cells, and without a type of the tissue."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

from benchmarks import runs
from benchmarks.measures import correlation
from spotatlas.cli.simulate import make_reference, make_section, make_tissue
from spotatlas.core.errors import UserError
from spotatlas.model.tuned import unknown
from tests.model import tissues

pytestmark = pytest.mark.slow
LEVELS = tissues.signatures()
SMART_SEQ = 50 * LEVELS.mul(np.random.default_rng(5).lognormal(0, 0.6, len(LEVELS)), axis=0)  # by the genes' lengths
EVEN = {"A": tissues.section(LEVELS, 8 * np.random.default_rng(1).dirichlet(np.ones(4), 150))}
STRIPED = {"A": tissues.section(LEVELS, tissues.niches(400))}
MISSING, ITS_GENES = "Type 04", set(LEVELS.index[3 * tissues.MARKERS : 4 * tissues.MARKERS])


def two_technologies(droplets, plates):
    deep = tissues.reference(SMART_SEQ, plates, seed=1, batch="Smart-seq")
    return ad.concat([tissues.reference(LEVELS, droplets, batch="10x"), deep])


def test_a_deep_batch_does_not_make_its_commonest_type_large(tmp_path):
    cells = two_technologies([400, 400, 400, 80], [20, 20, 20, 240])
    assert tissues.error(tissues.fit(tmp_path, EVEN, cells, reference={"batch": "batch"}), EVEN) <= 0.06
    assert not [each for each in runs.load(tmp_path).plan.warnings if "confounded" in each]


def test_types_with_few_cells_keep_their_shares(tmp_path):
    cells = tissues.reference(0.3 * LEVELS, [400, 400, 10, 6])
    assert tissues.error(tissues.fit(tmp_path, EVEN, cells), EVEN) <= 0.06


def test_types_that_share_no_batch_are_named(tmp_path):
    cells = two_technologies([50, 50, 50, 0], [0, 0, 0, 50])
    warnings = tissues.plan(tmp_path, EVEN, cells, reference={"batch": "batch"}).plan.warnings
    (warning,) = [each for each in warnings if "type and batch are confounded" in each]
    assert "'Type 03' against 'Type 04'" in warning


@pytest.mark.parametrize("has_zeros", [False, True])
def test_a_type_that_the_reference_lacks_is_mapped_named_and_kept_out_of_the_others(tmp_path, has_zeros):
    levels = LEVELS.copy()
    if has_zeros:  # no cell of the reference has a count of them, so the gene filter would remove them
        levels.loc[list(ITS_GENES), levels.columns != MISSING] = 0
    sections = {"A": tissues.section(levels, tissues.niches(400))}
    atlas = tissues.fit(tmp_path, sections, tissues.reference(levels, [80, 80, 80, 0]))
    true = tissues.true_shares(atlas, sections)
    assert correlation(atlas.obs["unknown_share"], true[MISSING]) >= 0.75
    assert atlas.obs["unknown_share"].mean() == pytest.approx(true[MISSING].mean(), abs=0.1)
    assert not (atlas.values("presence")[true[MISSING] == 1] > 0).any()
    cells = atlas.table("cells")
    np.testing.assert_allclose(cells.mean(), 8 * true[cells.columns].mean(), rtol=0.2)

    check = runs.judge(tmp_path)["checks"]["reference_fit"]
    (genes,) = pd.read_csv(tmp_path / "results/tables/unknown_types.csv")["genes"].str.split(", ")
    assert set(genes[:6]) <= ITS_GENES
    assert (check["status"], check["sections"]) == ("warn", ["A"])
    assert ", ".join(genes[:6]) in check["reason"]
    assert "at least" not in check["reason"]


def test_a_population_that_is_not_sure_is_mapped_by_its_new_genes_and_the_check_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(unknown, "SURE_SCORE", np.inf)
    atlas = tissues.fit(tmp_path, STRIPED, LEVELS.drop(columns=MISSING))
    true = tissues.true_shares(atlas, STRIPED)[MISSING]
    assert correlation(atlas.obs["unknown_share"], true) >= 0.97
    assert true.mean() / 3 < atlas.obs["unknown_share"].mean() < true.mean()
    assert "unknown_1 holds at least" in runs.judge(tmp_path)["checks"]["reference_fit"]["reason"]
    assert pd.read_csv(tmp_path / "results/tables/unknown_types.csv")["is_lower_bound"].tolist() == [True]


def test_a_population_without_a_new_gene_takes_no_rna(tmp_path, monkeypatch):
    monkeypatch.setattr(unknown, "SURE_SCORE", np.inf)
    monkeypatch.setattr(unknown, "_NOVEL_FOLDS", (1e3, 1e3))
    assert tissues.fit(tmp_path, STRIPED, LEVELS.drop(columns=MISSING)).unknown_types.empty


def test_under_cell2locations_priors_the_check_looks_for_it(tmp_path):
    given = LEVELS.drop(columns=MISSING)
    tissues.plan(tmp_path, STRIPED, given, mapping={"priors": "cell2location"})
    known = {"A": STRIPED["A"].obsm["truth"][given.columns]}
    qc = runs.judge(runs.fill_in(tmp_path, known, pd.Series(1.0, LEVELS.index)))
    (found,) = qc["unknown_types"]
    assert set(found["genes"].split(", ")[:6]) <= ITS_GENES
    assert qc["checks"]["reference_fit"]["status"] == "warn"
    assert "set mapping.priors to tuned" in qc["checks"]["reference_fit"]["advice"]


def test_a_whole_reference_leaves_nothing_unknown(tmp_path):
    atlas = tissues.fit(tmp_path, STRIPED, tissues.reference(LEVELS, [80] * 4))
    assert atlas.unknown_types.empty
    assert not atlas.obs["unknown_share"].any()
    assert runs.judge(tmp_path)["status"] == "pass"


@pytest.mark.parametrize("method", ["regression", "means"])
def test_genes_that_a_few_cells_lack_by_chance_make_no_unknown_population(tmp_path, method):
    tissue = make_tissue(600, 4)
    sections = {"only": make_section(tissue, 400)}
    atlas = tissues.fit(tmp_path, sections, make_reference(tissue, 10), reference={"method": method})
    assert atlas.unknown_types.empty


def mean_signatures(cells):
    return cells.to_df().groupby(cells.obs["cell_type"], observed=True).mean().T


@pytest.mark.parametrize("least", [0, 1e-10], ids=["means", "regression"])
def test_a_table_from_few_cells_makes_no_unknown_population(tmp_path, least):
    tissue = make_tissue(600, 4)
    table = mean_signatures(make_reference(tissue, 10)) + least
    assert tissues.fit(tmp_path, {"only": make_section(tissue, 400)}, table).unknown_types.empty


def test_a_table_from_few_cells_still_shows_what_it_lacks(tmp_path):
    levels, cells = tissues.signatures(), tissues.niches(400)
    sections = {"only": tissues.section(levels, cells)}
    atlas = tissues.fit(tmp_path, sections, mean_signatures(tissues.reference(levels, [10, 10, 10, 0])))
    assert len(atlas.unknown_types) == 1
    assert np.corrcoef(atlas.obs["unknown_share"], tissues.true_shares(atlas, sections)["Type 04"])[0, 1] > 0.9


def test_nearly_empty_spots_do_not_hide_a_missing_type(tmp_path):
    depth = np.where(np.arange(1200) % 4, 0.001, 0.5)[:, None]
    sections = {"A": tissues.section(LEVELS, tissues.niches(1200), depth=depth)}
    atlas = tissues.fit(tmp_path, sections, LEVELS.drop(columns=MISSING))
    is_tissue = atlas.obs["mapped_counts"] > 100
    assert len(atlas.unknown_types) == 1
    true = tissues.true_shares(atlas, sections)[MISSING]
    assert correlation(atlas.obs["unknown_share"][is_tissue], true[is_tissue]) >= 0.75


def test_a_population_in_one_of_five_hundred_spots_is_found(tmp_path):
    cells = np.pad(tissues.niches(5000, 3), [(0, 0), (0, 1)])
    cells[2:500:50] = [0, 0, 0, 8]  # none is among every fifth spot, which an even sample would take
    atlas = tissues.fit(tmp_path, {"A": tissues.section(LEVELS, cells)}, tissues.reference(LEVELS, [80, 80, 80, 0]))
    assert correlation(atlas.obs["unknown_share"], cells[:, 3]) >= 0.75


def test_mitochondrial_genes_of_a_table_change_nothing(tmp_path):
    genes = ["mt-Co1", "mt-Co2", "MT.ND1", "ENSG00000198763", "ENSG00000198727", "MTRNR2L8"]
    table, cells = LEVELS.reindex([*LEVELS.index, *genes], fill_value=2), tissues.niches(400)
    section = tissues.section(table, cells)
    counts = section.X.toarray()
    counts[:100, -len(genes) :] *= 30  # a damaged edge
    section.X = counts
    with_them = tissues.fit(tmp_path / "with", {"A": section}, table)
    without = tissues.fit(tmp_path / "without", {"A": section}, LEVELS)
    assert with_them.unknown_types.empty
    np.testing.assert_allclose(with_them.values("proportions"), without.values("proportions"), atol=0.05)


def test_mitochondrial_genes_do_not_name_a_population(tmp_path):
    levels = LEVELS.reindex([*LEVELS.index, "MT-CO1"], fill_value=0.1)
    levels.loc["MT-CO1", MISSING] = 100
    sections = {"A": tissues.section(levels, tissues.niches(400))}
    (genes,) = tissues.fit(tmp_path, sections, levels.drop(columns=MISSING)).unknown_types["genes"].str.split(", ")
    assert set(genes[:6]) <= ITS_GENES


def test_only_ribosomal_genes_are_refused(tmp_path):
    levels = LEVELS.set_axis([f"RPL{number}" for number in range(len(LEVELS))])
    with pytest.raises(UserError, match="only mitochondrial and ribosomal genes"):
        tissues.fit(tmp_path, {"A": tissues.section(levels, tissues.niches(100))}, levels)


def with_plasma_cells():
    """The last type has most of its RNA in antibody genes, and each of its clones has two of them."""
    antibodies = ["IGKC", "IGLC2", "IGLC3", "IGHG1", "IGHA1", "IGHM"]
    levels = LEVELS.reindex([*LEVELS.index, *antibodies], fill_value=0.01)
    levels.loc[antibodies, MISSING] = 150
    clones = pd.concat([levels[MISSING]] * 3, axis=1, keys=["first", "second", "third"])
    clones.loc[antibodies] = 450 * np.tile(np.eye(3), (2, 1))
    cells = tissues.niches(600)
    of_clones = cells[:, 3:] * np.eye(3)[np.arange(600) // 20 % 3]
    section = tissues.section(levels.iloc[:, :3].join(clones), np.hstack([cells[:, :3], of_clones]))
    section.obsm["truth"] = pd.DataFrame(cells, section.obs_names, levels.columns)
    return {"A": section}, levels


def test_a_clone_of_plasma_cells_stays_with_its_type(tmp_path):
    sections, levels = with_plasma_cells()
    assert tissues.fit(tmp_path, sections, tissues.reference(levels, [80] * 4)).unknown_types.empty


def test_missing_plasma_cells_are_one_population(tmp_path):
    sections, levels = with_plasma_cells()
    atlas = tissues.fit(tmp_path, sections, tissues.reference(levels, [80, 80, 80, 0]))
    assert len(atlas.unknown_types) == 1
    assert correlation(atlas.obs["unknown_share"], tissues.true_shares(atlas, sections)[MISSING]) >= 0.75


@pytest.mark.parametrize(
    ("n_spots", "n_known", "n_missing", "depth"),
    [(600, 3, 2, 0.5), (110, 3, 2, 0.5), (600, 2, 6, 0.5), (200, 3, 1, 100)],
)
def test_missing_types_do_not_hide_each_other_or_themselves(tmp_path, n_spots, n_known, n_missing, depth):
    levels = tissues.signatures(n_known + n_missing)
    sections = {"A": tissues.section(levels, tissues.niches(n_spots, n_known + n_missing), depth=depth)}
    atlas = tissues.fit(tmp_path, sections, tissues.reference(levels, [80] * n_known + [0] * n_missing))
    true = tissues.true_shares(atlas, sections).iloc[:, n_known:].sum(axis=1)
    assert correlation(atlas.obs["unknown_share"], true) >= 0.75
    assert atlas.obs["unknown_share"].mean() == pytest.approx(true.mean(), abs=0.1)


def test_antibodies_that_follow_no_type_are_no_population(tmp_path):
    antibodies = ["IGKC", *(f"IGKV1-{number}" for number in range(99))]
    levels = LEVELS.reindex([*LEVELS.index, *antibodies], fill_value=0.012)
    levels.loc["IGKC"] = 12
    section = tissues.section(levels, tissues.niches(3000), depth=0.02)
    rng, counts = np.random.default_rng(0), section.X.toarray()
    counts[:, -100:] = rng.poisson(levels.iloc[-100:, 0].to_numpy() / 4 * rng.gamma(2, 0.5, (3000, 1)))
    section.X = counts
    assert tissues.fit(tmp_path, {"A": section}, tissues.reference(levels, [80] * 4)).unknown_types.empty


def test_a_missing_relative_is_found_where_it_is_the_only_candidate(tmp_path):
    is_own = np.arange(len(LEVELS)) // 30 == 10  # 30 genes that mark no type
    levels = LEVELS.assign(Relative=LEVELS.iloc[:, 0] * np.where(is_own, 30, 1))
    sections = {"A": tissues.section(levels, tissues.niches(100, 5))}
    atlas = tissues.fit(tmp_path, sections, tissues.reference(levels, [80, 80, 80, 80, 0]))
    assert correlation(atlas.obs["unknown_share"], tissues.true_shares(atlas, sections)["Relative"]) >= 0.75

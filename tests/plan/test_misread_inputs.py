"""Inputs that look sound and are not. Each gives the clean input's answer, or a plan that names the cause."""

import itertools
from dataclasses import replace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import spearmanr

from benchmarks import runs
from benchmarks.measures import DATA
from spotatlas.atlas.format import SignatureOrigin
from spotatlas.cli.simulate import make_reference, make_section, make_tissue
from spotatlas.config import parse_settings
from spotatlas.plan.describe import describe
from spotatlas.plan.plausibility import plausibility_warnings
from spotatlas.plan.reference_overview import ReferenceOverview
from spotatlas.plan.schema import Plan
from spotatlas.plan.survey import Survey
from spotatlas.runtime.in_process import InProcessRun

TISSUE = make_tissue(700, 4)
# A rare gene may be missed by chance where others were filled in, and is then left out with them.
TISSUE = replace(TISSUE, signatures=TISSUE.signatures + 0.1, platform=TISSUE.platform + 0.1)
TABLE = TISSUE.signatures
LACKING = np.arange(700) % 6 == 0
CELLS = make_reference(TISSUE, 120)
SECTIONS = {name: make_section(TISSUE, 120, seed=seed) for seed, name in enumerate("ABC")}
SECTION = {"A": SECTIONS["A"]}


@pytest.fixture
def plan(tmp_path):
    numbers = itertools.count()

    def make(reference, sections=SECTION, **config):
        (folder := tmp_path / str(next(numbers))).mkdir()
        if isinstance(reference, pd.DataFrame):
            reference.to_csv(folder / "signatures.csv")
            config["reference"] = {"signatures": str(folder / "signatures.csv")}
        else:
            reference.write_h5ad(folder / "cells.h5ad")
            config["reference"] = {"path": str(folder / "cells.h5ad")}
        if isinstance(sections, dict):
            config["samples"] = str(runs.write_sheet(folder, sections.items()))
        else:
            runs.write_section(sections, folder / "all.h5ad")
            config["samples"] = str(folder / "all.h5ad")
        config |= {"mapping": {"cells_per_spot": 8, "device": "cpu"}, "chunking": {"memory_gb": 8}}
        run = InProcessRun(parse_settings(config), folder / "results")
        run.plan()
        return Plan.load(folder / "results/plan.json")

    return make


def answer(made):
    """A fingerprint covers all that decides a fit."""
    return made.n_genes, made.chunks[0].fingerprint


def joined(parts, join, *, label=None, dense=False):
    parts = {
        name: ad.AnnData(part.X.toarray() * 1.0, part.obs, part.var, obsm=part.obsm) if dense else part
        for name, part in parts.items()
    }
    whole = ad.concat(parts, join=join, label=label, index_unique="_")
    return whole[:, TABLE.index.intersection(whole.var_names, sort=False)].copy()


KINDS = CELLS.obs["cell_type"].cat.codes.to_numpy()
STUDIES = {
    "one type": KINDS == 3,
    "two types": KINDS >= 2,
    "most types": KINDS >= 1,
    "half of every type": np.arange(480) % 2 == 0,
}


@pytest.mark.parametrize(
    ("study", "how"),
    [*((study, {}) for study in STUDIES), ("one type", {"label": "study"}), ("half of every type", {"dense": True})],
    ids=str,
)
def test_a_reference_from_an_outer_join_gives_the_inner_joins_answer(plan, study, how):
    cells = ad.AnnData(CELLS.X, CELLS.obs[["cell_type"]], CELLS.var)
    parts = {"first": cells[~STUDIES[study]], "second": cells[STUDIES[study], ~LACKING]}
    outer, inner = (plan(joined(parts, join, **how)) for join in ("outer", "inner"))
    assert answer(outer) == answer(inner)
    assert (inner.warnings, len(outer.warnings)) == ([], 1)
    assert "outer join" in outer.warnings[0]
    assert ("study 'second'" in outer.warnings[0]) == ("label" in how)


def filled(cells, rows, genes=LACKING):
    return ad.AnnData(
        sparse.csr_matrix(cells.X.toarray() * ~np.outer(rows, genes)), cells.obs[["cell_type"]], cells.var
    )


def test_a_study_shows_in_the_ends_of_its_cells_names(plan):
    second = np.random.default_rng(0).random(480) < 0.5
    cells = filled(CELLS, second)
    cells.obs_names = [f"cell{row}-{1 + number}" for row, number in enumerate(second)]
    made = plan(cells)
    assert answer(made) == answer(plan(cells[:, ~LACKING].copy()))
    assert "of the names '...-2'" in made.warnings[0]


def test_one_of_only_two_types_may_come_from_another_study(plan):
    cells = filled(CELLS[KINDS < 2], KINDS[KINDS < 2] == 1)
    assert answer(plan(cells)) == answer(plan(cells[:, ~LACKING].copy()))


def test_every_type_may_come_from_a_study_of_its_own(plan):
    cells = CELLS
    for kind in range(4):
        cells = filled(cells, kind == KINDS, np.arange(700) % 12 == kind)
    cells.obs["study"] = pd.Categorical(KINDS)
    assert answer(plan(cells)) == answer(plan(cells[:, np.arange(700) % 12 > 3].copy()))


def test_a_study_of_fifteen_cells_is_noticed(plan):
    few = (CELLS.obs.groupby("cell_type", observed=True).cumcount() < 15).to_numpy()
    assert plan(CELLS[few].copy()).warnings == []
    made = plan(filled(CELLS[few], KINDS[few] == 3, np.arange(700) % 3 == 0))
    assert "no count at all in the 15 cells of cell_type 'Type 04'" in made.warnings[0]


@pytest.mark.parametrize(("lacking", "dense"), [("B", False), ("BC", False), ("ABC", False), ("B", True)])
def test_sections_filled_with_zeros_give_the_inner_joins_answer(plan, lacking, dense):
    parts = {name: section[:, ~LACKING] if name in lacking else section for name, section in SECTIONS.items()}
    parts["dropped"] = SECTIONS["A"][:0]
    outer, inner = (plan(TABLE, joined(parts, join, label="section", dense=dense)) for join in ("outer", "inner"))
    assert answer(outer) == answer(inner)
    assert (inner.warnings, len(outer.warnings)) == ([], 1)
    assert "outer join" in outer.warnings[0]


def test_signatures_filled_with_zeros_lose_those_genes_unless_the_zeros_are_declared_real(plan):
    table = TABLE.copy()
    table.iloc[LACKING, 2] = 0
    made = plan(table)
    assert made.n_genes == (~LACKING).sum()
    assert "no count at all in the type 'Type 03'" in made.warnings[0]
    kept = plan(table, genes={"drop_unmeasured": False})
    assert (kept.n_genes, kept.warnings) == (700, [])


@pytest.mark.parametrize(
    ("studies", "fill"),
    [([[0, 1, 2]], 0), ([[0, 1, 2, 3]], 0), ([[0, 1], [2, 3]], 0), ([[0], [1, 2, 3]], np.nan)],
    ids=str,
)
def test_joined_tables_of_signatures_give_the_inner_joins_answer(plan, studies, fill):
    table, panel = TABLE.copy(), np.arange(700) % 8
    for number, types in enumerate(studies):
        table.iloc[panel == number, types] = fill
    made = plan(table)
    assert made.n_genes == (panel >= len(studies)).sum()
    assert {"outer join" in warning for warning in made.warnings} == {True}


def test_markers_of_a_lineage_are_kept(plan):
    table = TABLE.copy()
    table.iloc[:240] *= np.repeat([*np.eye(4), [1, 1, 0, 0], [0, 0, 1, 1]], 40, axis=0)
    assert plan(table).n_genes == 700


@pytest.mark.parametrize("n_types", [2, 4])
def test_markers_that_the_other_types_and_a_section_truly_lack_are_kept(plan, n_types):
    rng, levels = np.random.default_rng(0), TABLE.to_numpy()[:, :n_types].copy()
    levels[: 50 * n_types] = np.repeat(np.eye(n_types) * 5, 50, axis=0)
    cells = CELLS[n_types > KINDS].copy()
    cells.X = sparse.csr_matrix(rng.poisson(levels.T[KINDS[n_types > KINDS]]))
    sections = {name: SECTIONS[name].copy() for name in "AB"}
    for name, section in sections.items():
        section.X = sparse.csr_matrix(rng.poisson(levels[:, int(name == "B") :].sum(axis=1), section.shape))
    for reference in (cells, pd.DataFrame(levels, TABLE.index).add_prefix("type")):
        assert plan(reference, sections).warnings == []


def test_real_zeros_that_thin_out_towards_the_best_expressed_genes_are_kept(plan):
    table, rng = TABLE.copy(), np.random.default_rng(0)
    share_lacking = 0.6 * TABLE.mean(axis=1).rank(ascending=False, pct=True).to_numpy()
    table.iloc[rng.random(700) < share_lacking, 2] = 0
    made = plan(table)
    assert (made.n_genes, made.warnings) == (700, [])


@pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are not here")
def test_the_genes_that_microglia_lack_are_kept_unless_a_join_adds_to_them(plan):
    table = pd.read_csv(DATA / "cortex_signatures/signatures.csv", index_col=0)
    table = table.loc[table.mean(axis=1).nlargest(5000).index]
    counts = np.random.default_rng(0).poisson(table.mean(axis=1) / 5, (120, 5000))
    section = ad.AnnData(counts, var=pd.DataFrame(index=table.index), obsm={"spatial": SECTIONS["A"].obsm["spatial"]})
    assert plan(table, {"A": section}).n_genes == 5000
    table.iloc[::10, table.columns.get_loc("L4.IT")] = 0
    assert 4300 < plan(table, {"A": section}).n_genes <= 4500


@pytest.mark.parametrize("given", [CELLS, TABLE], ids=["cells", "signatures"])
def test_excluded_genes_give_the_answer_of_a_reference_without_them(plan, given):
    keep = ~TABLE.index.str.fullmatch(r"GENE(1[0-4].*|77)")
    made = plan(given, genes={"exclude": ["gene1[0-4]*", "GENE77", "IGKC"]})
    assert made.n_genes == keep.sum()
    if given is CELLS:  # a table's fingerprint covers all its rows
        assert answer(made) == answer(plan(given[:, keep].copy()))
    assert made.assays[0].removed_genes["listed in genes.exclude"] == (~keep).sum()
    assert ["'IGKC' names no gene" in warning for warning in made.warnings] == [True]


def test_genes_that_come_back_from_raw_are_named(plan):
    cells = CELLS.copy()
    cells.raw, cells.X = CELLS, CELLS.X.log1p()
    assert plan(cells).warnings == []
    made = plan(cells[:, 6:].copy())
    assert made.n_genes == 700
    assert f"taken from .raw, with 6 genes that X lacks ('{TABLE.index[0]}', " in made.warnings[0]


def type_means(values):
    return pd.DataFrame(values, columns=TABLE.index).groupby(CELLS.obs["cell_type"].astype(str).to_numpy()).mean().T


COUNTS = CELLS.X.toarray()
LOGS = np.log2(1 + 1e6 * TABLE / TABLE.sum())
NOT_MEANS = {
    "log2 of counts per million": (LOGS, "log-normalised"),
    "log of the mean": (np.log1p(TABLE), "log-normalised"),
    "mean of logs": (type_means(np.log1p(1e4 * COUNTS / COUNTS.sum(axis=1, keepdims=True))), "log-normalised"),
    "share of cells": (type_means(COUNTS > 0), "shares of cells"),
    "percent of cells": (100 * type_means(COUNTS > 0), "percentages of cells"),
    "scaled to the largest": (TABLE.div(TABLE.max(axis=1), axis=0), "each gene was scaled by itself"),
    "scaled to the mean": (TABLE.div(TABLE.mean(axis=1), axis=0), "each gene was scaled by itself"),
    "markers": (TABLE.eq(TABLE.max(axis=1), axis=0) * 1, "list of markers"),
    "sums": (np.rint(TABLE * [20, 50, 300, 900]), "sums over each type's cells"),
    "logs above their total": (pd.concat([LOGS, LOGS.sum().to_frame("Total").T]), "log-normalised"),
    "square roots": (np.sqrt(1e6 * TABLE / TABLE.sum()), "square roots"),
    "ranks": (TABLE.rank(), "ranks"),
    "rounded": (np.rint(TABLE), "medians and rounded means"),
    "row numbers": (TABLE.assign(No=np.arange(700)), "'No' adds up to over 50 times"),
    "genes sorted apart from their values": (TABLE.set_axis(TABLE.index[::-1]), "in the right order"),
}


def test_genes_that_were_kept_for_being_common_on_either_side_do_not_make_a_section_unrelated():
    rng = np.random.default_rng(0)
    in_reference, in_section = rng.normal(size=20_000) + rng.normal(size=(2, 20_000))
    is_kept = (in_reference > 2) | (in_section > 1.8)
    levels, seen = np.exp(in_reference[is_kept, None]), np.exp(in_section[is_kept])
    reference = ReferenceOverview.of_table(
        "cells.h5ad", pd.DataFrame(levels).rename(str), SignatureOrigin(method="means")
    )
    found = Survey(None, None, 0, pd.DataFrame([seen, rng.permutation(seen)], ["sound", "shuffled"]), seen)

    (warning,) = plausibility_warnings(reference, reference.genes["name"].tolist(), found)

    assert spearmanr(levels, seen).statistic < 0
    assert warning.startswith("Section 'shuffled':")


@pytest.mark.parametrize("kind", NOT_MEANS)
def test_signatures_that_are_not_mean_counts_are_named(plan, kind):
    table, cause = NOT_MEANS[kind]
    assert cause in describe(plan(table))


@pytest.mark.parametrize("table", [TABLE / 500, np.rint(1e6 * TABLE / TABLE.sum()), type_means(COUNTS)], ids=range(3))
def test_mean_counts_on_any_scale_get_no_warning(plan, table):
    assert plan(table).warnings == []


def test_a_column_of_remarks_is_left_out_and_the_types_are_listed(plan):
    made = plan(TABLE.assign(Remarks=["check", *[""] * 699]))
    assert answer(made) == answer(plan(TABLE))
    assert "left out the column 'Remarks'" in made.warnings[0]
    assert "Cell types: 'Type 01', 'Type 02', 'Type 03', 'Type 04'." in describe(made)


def named(adata, names, **var):
    return ad.AnnData(adata.X, adata.obs, pd.DataFrame(var, names), obsm=adata.obsm)


def test_names_that_r_has_changed_give_the_clean_answer(plan):
    names = ["MT-CO1", *(f"HLA-D{i}" for i in range(30)), *(f"170{i}I14Rik" for i in range(30)), *TABLE.index[61:]]
    changed = ["X" * name[0].isdigit() + name.replace("-", ".") for name in names]
    sections = {"A": named(SECTIONS["A"], names)}
    made = plan(named(CELLS, changed), sections)
    assert (answer(made), made.warnings) == (answer(plan(named(CELLS, names), sections)), [])


def test_orthologues_beside_their_old_ids_match_by_symbol(plan):
    human, mouse = ([f"{prefix}{i:011d}" for i in range(700)] for prefix in ("ENSG", "ENSMUSG"))
    made = plan(named(CELLS, TABLE.index, gene_ids=mouse), {"A": named(SECTIONS["A"], TABLE.index, gene_ids=human)})
    assert answer(made) == answer(plan(CELLS))
    assert "(mouse and human), so the genes are matched by symbol" in made.warnings[0]

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from benchmarks.studies import LAYOUTS, Layout, Study
from spotatlas.analysis.expression.gene_list import GeneList
from spotatlas.analysis.expression.moderation import moderated_fit
from spotatlas.analysis.expression.section_expression import estimate_expression
from spotatlas.inputs.genes.names import gene_table


def test_each_types_level_is_recovered_with_an_honest_error_however_the_spots_are_split():
    rng = np.random.default_rng(0)
    abundance, levels = rng.gamma(0.7, 3, (300, 4)), rng.gamma(1, 0.5, (4, 500))
    counts = sparse.csr_matrix(rng.poisson(rng.gamma(5, abundance @ levels / 5)))
    found, in_blocks = (estimate_expression(abundance, parts) for parts in ([counts], [counts[:70], counts[70:]]))
    scores = (found.level - levels) / np.sqrt(found.variance)
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.1)
    np.testing.assert_allclose(in_blocks.variance, found.variance)


def test_types_that_always_lie_together_cannot_be_told_apart():
    abundance = np.random.default_rng(0).gamma(1, 3, (100, 2))[:, [0, 0, 1]]
    found = estimate_expression(abundance, [sparse.csr_matrix(np.ones((100, 3)))])
    assert list(found.precision > 0) == [False, False, True]


@pytest.mark.parametrize("layout", [Layout(), Layout(is_paired=True)])
def test_raised_genes_are_found_in_their_own_type(layout):
    study = Study(0, layout, n_genes=600, side=14, n_raised=20)
    found = study.genes().tested.query("p_adjusted < 0.05")
    is_right = found["gene"].isin(study.raised) & (found["cell_type"] == study.types[0])
    assert is_right.sum() >= 0.8 * 20
    assert is_right.mean() >= 0.9
    assert found["log2_fold_change"][is_right].median() == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize("folds", [(3,), (1, 1, 1, 1, 1, 0.2)])
def test_a_change_in_abundance_alone_gives_no_genes_even_if_donors_are_alike(folds):
    tested = Study(0, side=14, type_folds=folds, gene_spread=0.01).genes().tested
    assert len(tested) > 200
    assert tested["p_adjusted"].min() > 0.05


@pytest.mark.parametrize("name", LAYOUTS)
def test_p_values_are_not_too_small_where_nothing_differs(name):
    tested = Study(1, LAYOUTS[name]).genes().tested
    assert len(tested) > 100
    assert (tested["p_value"] < 0.05).mean() < 0.08
    assert tested["p_adjusted"].min() > 0.05


def test_a_small_group_that_varies_more_gives_no_excess_of_small_p_values():
    is_patient = np.arange(12) < 3
    values = np.random.default_rng(0).normal(0, 0.2 + 0.4 * is_patient[:, None], (12, 4000))
    predictors, errors = np.column_stack([is_patient, np.ones(12)]), np.full(values.shape, 1e-3)
    effects = moderated_fit(predictors, values, errors, [is_patient, ~is_patient])
    assert (effects.p_value < 0.01).mean() < 0.015


def test_every_gene_of_every_type_is_either_tested_or_has_a_reason():
    study = Study(0, type_folds=(1, 1, 1, 1, 1, 0.001))
    tested, untested = study.genes()
    reasons = untested.set_index("gene")[list(range(6))].set_axis(study.types, axis=1).astype(str).stack()
    listed = reasons[reasons != ""]
    pairs = [*listed.index, *pd.MultiIndex.from_frame(tested[["gene", "cell_type"]])]
    assert len(pairs) == len(set(pairs)) == 6 * 300
    assert set(listed[:, "Type 06"]) == {"too few cells"}
    assert tested["share_of_counts"].min() >= 0.2


@pytest.mark.parametrize(("n_sections", "reason"), [(4, "no count in a group"), (3, "no count in a section")])
def test_a_few_genes_that_were_filled_with_zeros_get_no_p_value(n_sections, reason):
    study = Study(0, side=14)
    filled, thinner = study.levels.iloc[:, 0].nlargest(8).index, study.spots.thinner

    def blocks(section, rows):
        kept = ~study.levels.index.isin(filled) | (section not in study.sheet.index[-n_sections:])
        return [sparse.csr_matrix(block.toarray() * kept) for block in thinner.blocks(section, rows)]

    vars(study)["spots"] = replace(study.spots, thinner=replace(thinner, blocks=blocks))
    tested, untested = study.genes()
    assert tested["p_adjusted"].min() > 0.05
    assert set(untested["gene"][untested[0] == reason]) == set(filled)


def test_nor_does_the_type_that_they_mark_seem_to_fall():
    plain = Study(0, Layout(6, 6), n_types=8, treated_depth=1, type_folds=(1, 1, 1, 4))
    kept = ~plain.levels.index.isin(plain.levels.iloc[:, 0].nlargest(8).index)
    doses, study = plain.sheet["dose"], replace(plain)
    vars(study)["counts"] = lambda: (
        sparse.csr_matrix(own.toarray() * (kept | (dose == 0))) for own, dose in zip(plain.counts(), doses, strict=True)
    )
    unaware, table = (each.query("p_adjusted < 0.05") for each in (study.composition(), study.findings().comparisons))
    assert "Type 01" in set(unaware["cell_type"])
    assert list(table["cell_type"]) == ["Type 04"]
    assert "leave out 8 genes" in table["note"].item()


def test_an_unknown_populations_genes_are_not_credited_to_a_known_type():
    study = Study(0, n_genes=600, side=14, type_folds=(1, 1, 1, 1, 1, 60), rarest=0.1, gene_spread=0.05, n_unknown=1)
    blind = replace(study)
    vars(blind)["spots"] = replace(study.spots, signal=study.spots.signal[:, :-1])
    is_found = [(each.genes().tested["p_adjusted"] < 0.05).sum() for each in (study, blind)]
    assert is_found[0] == 0
    assert is_found[1] >= 5


def test_a_gene_is_the_same_however_a_section_spells_it():
    plain, from_r = gene_table(["HLA-DRA", "CD4", "A-1", "A.1"]), gene_table(["GRCh38_CD4", "HLA.DRA", "X", "X"])
    genes = GeneList.of([plain, from_r])
    assert list(genes.names) == ["HLA-DRA", "CD4", "A-1", "A.1"]
    assert [list(genes.places(own)) for own in (plain, from_r)] == [[0, 1, 2, 3], [1, 0, -1, -1]]

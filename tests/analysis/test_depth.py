"""One group has a fifth of the other's depth, and the estimates of rare types rise with that."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.studies import Layout, Study
from spotatlas.analysis.areas import Areas
from spotatlas.analysis.compare import compare
from spotatlas.analysis.thinning import confirmed, equalising_fractions

STUDY = Study(0, Layout(6, 6, is_paired=True), n_types=10, n_genes=400, treated_depth=0.2, rarest=0.03)


def found(table):
    return set(table.query("p_adjusted < 0.05")["cell_type"])


def test_types_that_only_the_depth_raises_are_not_found():
    unaware = Areas(replace(STUDY.spots, depth=np.ones_like(STUDY.spots.depth)))
    assert "Type 10" in found(compare(unaware, STUDY.design))
    assert sum(bool(found(study.composition())) for study in STUDY.repeated(5)) <= 1


def test_nor_are_genes_or_neighbours():
    findings = STUDY.findings()
    assert len(findings.genes.tested) > 50
    assert not found(findings.genes.tested) | found(findings.neighbour_comparisons)


def test_a_tripled_type_still_is():
    table = replace(STUDY, type_folds=(1, 1, 1, 3)).composition()
    assert found(table) == {"Type 04"}
    assert "tests are at equal depth" in table["note"][0]


def test_and_so_are_raised_genes():
    study = replace(STUDY, n_raised=10, side=14)
    genes = study.genes().tested.query("p_adjusted < 0.05")
    assert genes["gene"].isin(study.raised).sum() >= 7


def test_the_deeper_side_is_thinned_to_the_others_depth():
    (contrast,), spots = STUDY.design.testable, STUDY.spots
    depth = Areas(spots).table.set_index("section")["depth"]
    fractions = equalising_fractions(contrast, depth, 1.2)
    thinned = pd.Series({name: next(spots.thinner.counts(name, part)).sum() for name, part in fractions.items()})
    assert list(fractions[6:]) == [1] * 6
    assert np.log(thinned[:6]).mean() == pytest.approx(np.log(thinned[6:]).mean(), abs=0.01)
    assert equalising_fractions(contrast, thinned, 1.2) is None


def test_a_finding_must_show_again_in_the_same_direction():
    (contrast,) = STUDY.design.testable
    tests = pd.DataFrame({**contrast.keys, "gene": list("abcd"), "ci_low": 1, "ci_high": 2, "p_value": 1e-6})
    again = pd.DataFrame({"gene": list("cba"), "ci_low": [-2, 1, 1], "ci_high": [-1, 2, 2], "p_value": [0, 0.5, 0.001]})
    depth = 5 ** -STUDY.sheet["dose"].astype(float)
    table = confirmed(tests.assign(p_adjusted=1e-6), [contrast], depth, 0.05, lambda *_: again, ["gene"])
    assert list(table["p_value"]) == [0.001, 0.5, 1, 1]
    assert table["p_adjusted"][0] == pytest.approx(0.004)

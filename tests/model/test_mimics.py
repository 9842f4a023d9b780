"""What tells a missing type from a state of a known one."""

import numpy as np
import pytest
from scipy import sparse

from spotatlas.model.tuned.likelihood import shares_of
from spotatlas.model.tuned.mimics import Profiles
from spotatlas.model.tuned.states import States
from tests.model import tissues

TYPES = shares_of(tissues.signatures().to_numpy().T)
MARKERS, OTHER_GENES = np.arange(tissues.MARKERS), np.arange(300, 330)


def profiles(*rows):
    return Profiles(shares_of(np.array(rows)), np.full((len(rows), 1), 1e5))


def changed(genes, fold):
    return TYPES[0] * np.where(np.isin(np.arange(TYPES.shape[1]), genes), fold, 1)


def test_a_mixture_of_types_is_its_own_mimic():
    mixture = np.array([0.6, 0.3, 0.1, 0])
    mimics, taken = profiles(mixture @ TYPES).mimics(TYPES)
    np.testing.assert_allclose(taken[0], mixture, atol=0.01)
    assert np.abs(mimics[0] - mixture @ TYPES).sum() < 0.01


def test_a_state_that_only_two_reference_cells_are_in_is_no_difference():
    stressed, cell_type = shares_of(changed(OTHER_GENES, 12)), np.repeat([0, 1, 2, 3, 0], [20, 20, 20, 20, 2])
    counts = np.random.default_rng(0).poisson(3000 * np.vstack([TYPES[cell_type[:-2]], stressed, stressed]))
    states = States.find(TYPES, sparse.csr_matrix(counts), cell_type)
    candidate, cells = profiles(stressed), states.cell_profiles(np.arange(TYPES.shape[1]))
    by_states, by_cells = (np.abs(candidate.mimics(parts)[0] - stressed).sum() for parts in (states.profiles, cells))
    assert by_cells < by_states / 2


@pytest.mark.parametrize("fold", [0.2, 5])
def test_a_difference_in_markers_counts_more_than_one_in_other_genes(fold):
    candidates = profiles(changed(MARKERS, fold), changed(OTHER_GENES, fold))
    in_markers, elsewhere = candidates.in_markers(TYPES[[0, 0]], TYPES)
    assert in_markers > 1.5 * elsewhere


def test_many_foreign_genes_count_more_than_a_few_with_the_same_rna():
    types = TYPES * ~np.isin(np.arange(600), OTHER_GENES)
    few, many = (types[0] + 0.3 * shares_of(np.isin(np.arange(600), genes)) for genes in ([300, 301], OTHER_GENES))
    in_few, in_many, in_state = profiles(few, many, types[0]).foreign_genes(types, types.mean(axis=0), 1e-5)
    assert in_many > 3 * in_few > 0
    assert in_state == 0


def test_a_type_claims_its_subtype_and_not_a_missing_type_whatever_the_assay():
    detection = np.random.default_rng(0).lognormal(0, 1, 600)
    tissue = shares_of(TYPES * detection)
    subtype, missing = profiles(changed(OTHER_GENES, 3) * detection, tissue[3]).claim(TYPES[:3], tissue.mean(0), 1e-5)
    assert subtype > 0.4 > missing

import numpy as np

from spotatlas.inputs.reference.gene_filter import is_well_measured


def test_barely_measured_genes_go_but_a_rare_types_markers_stay():
    by_type = np.repeat([[200, 20, 0], [200, 20, 0], [2, 0, 9]], [1500, 500, 10], axis=1)
    assert list(np.flatnonzero(~is_well_measured(by_type, np.ones(2010, bool)))) == list(range(1500, 2000))


def test_a_shallow_reference_keeps_its_best_thousand():
    by_type = np.tile(np.linspace(1, 30, 3000), (2, 1))
    assert list(np.flatnonzero(is_well_measured(by_type, np.ones(3000, bool)))) == list(range(2000, 3000))

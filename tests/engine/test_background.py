"""Either all sections get a large background, or none does."""

import numpy as np
import pytest
from scipy import sparse

from spotatlas.engine.interface import Hardware, load_engine
from tests.engine.problems import pose, simulated

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("priors", "ambient", "is_large"), [("cell2location", 0, False), ("cell2location", 1, True), ("tuned", 1, False)]
)
def test_backgrounds_are_large_if_sections_hold_counts_that_no_type_explains(tmp_path, priors, ambient, is_large):
    clean, rng = simulated((80, 80, 80), n_genes=300)[0], np.random.default_rng(0)
    sections = [section.counts.toarray() for section in clean.sections]
    soups = [rng.poisson(ambient * each.mean(0) * rng.gamma(0.5, 2, 300), each.shape) for each in sections]
    matrices = {i: sparse.csr_matrix(each + soup) for i, (each, soup) in enumerate(zip(sections, soups, strict=True))}
    problem = pose(matrices, clean.signatures, priors=priors)

    sites = load_engine("fused")(problem, Hardware("cpu"), tmp_path / "fit.pt").sites

    background = sites["s_g_gene_add"].mean().sum(axis=1) * sites["detection_y_s"].mean().reshape(3, 80).sum(axis=1)
    shares = background / [counts.sum() for counts in matrices.values()]
    assert all(shares > 0.3) if is_large else all(shares < 0.03)

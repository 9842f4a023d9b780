"""Either all sections get a large background, or none does."""

import logging
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse

from spotatlas.engine.fit import SECTION_SITES
from spotatlas.engine.interface import Hardware, load_engine
from tests.engine.problems import pose, simulated

pytestmark = pytest.mark.slow


def three_sections(*, ambient, **others):
    """Each has ambient counts of its own genes, `ambient` times as many as its cells have."""
    clean, rng = simulated((80, 80, 80), n_genes=300)[0], np.random.default_rng(0)
    sections = [section.counts.toarray() for section in clean.sections]
    soups = [rng.poisson(ambient * each.mean(0) * rng.gamma(0.5, 2, 300), each.shape) for each in sections]
    matrices = {i: sparse.csr_matrix(each + soup) for i, (each, soup) in enumerate(zip(sections, soups, strict=True))}
    return pose(matrices, clean.signatures, **others)


@pytest.fixture
def fit(tmp_path):
    return lambda problem: load_engine("fused")(problem, Hardware("cpu"), tmp_path / f"{problem.fingerprint()}.pt")


@pytest.mark.parametrize(
    ("priors", "ambient", "is_large"), [("cell2location", 0, False), ("cell2location", 1, True), ("tuned", 1, False)]
)
def test_backgrounds_are_large_if_sections_hold_counts_that_no_type_explains(fit, priors, ambient, is_large):
    problem = three_sections(ambient=ambient, priors=priors)

    sites = fit(problem).sites

    background = sites["s_g_gene_add"].mean().sum(axis=1) * sites["detection_y_s"].mean().reshape(3, 80).sum(axis=1)
    shares = background / [section.counts.sum() for section in problem.sections]
    assert all(shares > 0.3) if is_large else all(shares < 0.03)


@pytest.mark.parametrize("ambient", [0, 1])
def test_added_sections_follow_the_atlas_that_they_join(fit, caplog, ambient):
    shared = fit(three_sections(ambient=ambient, max_steps=450)).shared_sites()
    frozen = {name: site for name, site in shared.items() if name not in SECTION_SITES}
    caplog.clear()

    with caplog.at_level(logging.INFO, "spotatlas"):
        fit(three_sections(ambient=1 - ambient, max_steps=330, frozen=frozen))

    assert ("all get a large background" in caplog.text) == ambient


def test_what_all_sections_share_is_no_misfit():
    from spotatlas.engine.large_background import misfit
    from spotatlas.engine.ranks import Ranks
    from spotatlas.engine.shard import Shard

    problem = three_sections(ambient=1)
    copies = replace(problem, sections=problem.sections[:1] * 3)

    assert misfit(Shard(copies, torch.device("cpu"), Ranks())) == 0

"""Either all of an assay's sections get a large background, or none does."""

import anndata as ad
import numpy as np
import pytest
from scipy import sparse

from benchmarks import runs, scenarios
from spotatlas.atlas.reader import AtlasFile
from spotatlas.cli.simulate import make_section, make_tissue
from spotatlas.engine.fit import Fit
from spotatlas.engine.interface import InMemory
from spotatlas.fitting.background import needs_large_background
from tests.engine.problems import DATA, needs_real_data

TISSUE = make_tissue(300, 5)


def with_ambient(name, ambient):
    """It has ambient counts of its own genes, `ambient` times as many as its cells have."""
    section, rng = make_section(TISSUE, 80, seed=ord(name)), np.random.default_rng(ord(name))
    counts = section.X.toarray()
    section.X = sparse.csr_matrix(counts + rng.poisson(ambient * counts.mean(0) * rng.gamma(0.5, 2, 300), counts.shape))
    return section


def plan(folder, ambient, *, extend=None, **chunking):
    """`ambient` has each section's."""
    sheet = runs.write_sheet(folder, ((name, with_ambient(name, share)) for name, share in ambient.items()))
    mapping = {"extend": str(extend / "results/atlas.h5ad")} if extend else {"priors": "cell2location"}
    return runs.plan(folder, sheet, TISSUE.signatures, mapping=mapping, chunking=chunking)


@pytest.fixture(scope="module", params=[0, 1])
def finished(request, tmp_path_factory):
    """Three sections in two chunks, and whether they have ambient counts."""
    folder = tmp_path_factory.mktemp("background")
    plan(folder, dict.fromkeys("ABC", request.param), max_spots=120)
    return runs.fit(folder), bool(request.param)


@pytest.mark.slow
def test_backgrounds_are_large_if_sections_hold_counts_that_no_type_explains(finished):
    folder, is_large = finished
    atlas = AtlasFile(folder / "results/atlas.h5ad")
    detection = atlas.obs.groupby("section", observed=True)["detection"].sum().to_numpy()
    totals = runs.load(folder).selection.spots.groupby("section", observed=True)["total"].sum().to_numpy()

    shares = atlas.models[0].sites["s_g_gene_add"].mean().sum(axis=1) * detection / totals

    assert all(shares > 0.3) if is_large else all(shares < 0.03)


@pytest.mark.slow
def test_the_fits_the_atlas_and_the_methods_say_whether_the_prior_was_held(finished):
    folder, is_large = finished
    results = runs.finish(folder)
    assert [Fit.load(file).record.held_background for file in results.glob("work/globals/*.npz")] == [is_large] * 2
    assert AtlasFile(results / "atlas.h5ad").models[0].training.held_background == is_large
    assert ("background's prior were held" in (results / "methods.txt").read_text()) == is_large


@pytest.mark.slow
def test_added_sections_follow_the_atlas_that_they_join(finished, tmp_path):
    folder, is_large = finished
    ambient = dict.fromkeys("ABC", is_large) | dict.fromkeys("DE", not is_large)
    planned = plan(tmp_path, ambient, extend=folder)
    assert planned.chunk_problem(planned.plan.chunks[0].name, {}).large_background == is_large


def test_every_chunk_gets_the_assays_answer_though_its_own_spots_would_give_another(tmp_path):
    planned = plan(tmp_path, dict.fromkeys("ABC", 0.5), max_spots=6)
    problems = [planned.globals_problem(chunk.name) for chunk in planned.plan.chunks[::8]]

    assert all(problem.large_background for problem in problems)
    assert not any(needs_large_background(problem.sections, problem.signatures) for problem in problems)


def test_what_all_sections_share_is_no_misfit():
    copies = [InMemory(with_ambient("A", 1).X)] * 3
    assert not needs_large_background(copies, TISSUE.signatures.to_numpy())


@needs_real_data
def test_breast_sections_differ_beyond_their_types_between_patients_and_not_within_one():
    spots, cells = (ad.read_h5ad(DATA / f"breast_36_sections/{name}.h5ad") for name in ("spatial", "reference"))
    signatures = scenarios.cluster_means(cells).reindex(spots.var_names).dropna()
    counts = sparse.csr_matrix(spots[:, signatures.index].X)
    sections = {
        name: InMemory(counts[rows]) for name, rows in spots.obs.groupby("section", observed=True).indices.items()
    }

    def is_large(patients):
        return needs_large_background(
            (each for name, each in sections.items() if name[0] in patients), signatures.to_numpy()
        )

    assert not any(map(is_large, "ABCDEFGH"))
    assert all(map(is_large, ["AB", "CD", "EF", "GH", "ABCDEFGH"]))

import shutil
from dataclasses import replace

import anndata as ad
import numpy as np
import pytest

import spotatlas
from benchmarks import runs, scenarios
from spotatlas.cli.simulate import make_section, make_tissue
from spotatlas.core.errors import UserError
from tests.manual import examples

NAMES = ["section1", "section10", "a_section1", "left/right"]  # the first is contained in the next two
TISSUE = make_tissue(600, 4)
TISSUE = replace(TISSUE, signatures=TISSUE.signatures.rename(columns={"Type 04": "T/NK"}))
SECTIONS = {name: make_section(TISSUE, 36, seed=seed) for seed, name in enumerate(NAMES)}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    columns = {"condition": ["a", "b", "a", "b"]}
    chunking = {"max_spots": 80, "globals": "independent"}
    folder = tmp_path_factory.mktemp("api")
    return runs.finish(scenarios.untrained(folder, TISSUE, SECTIONS, columns=columns, chunking=chunking))


@pytest.mark.parametrize("name", NAMES)
def test_a_section_comes_with_its_own_counts_image_and_estimates(results, name):
    section, given, atlas = spotatlas.read_section(results, name), SECTIONS[name], ad.read_h5ad(results / "atlas.h5ad")
    np.testing.assert_array_equal(section[:, given.var_names].X.toarray(), given.X.toarray())
    (library,) = section.uns["spatial"].values()
    np.testing.assert_array_equal(library["images"]["hires"], given.uns["spatial"]["section"]["images"]["lowres"])
    for key, values in atlas[atlas.obs["section"] == name].obsm.items():
        np.testing.assert_array_equal(section.obsm[key], values)
    np.testing.assert_array_equal(section.obs["T_NK"], section.obsm["cells"]["T_NK"])


def test_an_atlas_alone_gives_the_estimates_and_says_where_the_counts_are(results, tmp_path):
    shutil.copy(results / "atlas.h5ad", tmp_path)
    with pytest.warns(UserWarning, match="no counts.*work/sections"):
        section = spotatlas.read_section(tmp_path, "section1")
    assert section.X is None
    assert section.obsm["cells"].shape == (36, 4)
    assert "hires" in section.uns["spatial"]["section1"]["images"]
    with pytest.raises(UserError, match="no counts"):
        spotatlas.expression_by_type(tmp_path, "section1", "GENE1")


def test_an_atlas_with_counts_needs_no_other_file(tmp_path):
    scenarios.untrained(tmp_path, TISSUE, SECTIONS, output={"counts": True})
    shutil.rmtree(tmp_path / "results/work")
    section = spotatlas.read_section(tmp_path / "results/atlas.h5ad", "section10")
    np.testing.assert_array_equal(section.X.toarray(), SECTIONS["section10"][:, section.var_names].X.toarray())


def test_wrong_names_get_a_message(results, tmp_path):
    with pytest.raises(UserError, match=r"no section 'Section10'\. Did you mean 'section10'"):
        spotatlas.read_section(results, "Section10")
    with pytest.raises(UserError, match=r"atlas\.h5ad does not exist"):
        spotatlas.read_section(tmp_path, "section1")
    with pytest.raises(UserError, match="not fitted on 'CD3D'"):
        spotatlas.expression_by_type(results, "section1", ["GENE1", "CD3D"])


def test_expression_by_spot_sums_to_the_pseudobulk(results):
    genes = ["GENE7", "GENE3"]
    by_spot = spotatlas.expression_by_type(results, "section10", genes)
    pseudobulk = ad.read_h5ad(results / "pseudobulk.h5ad")
    sums = [layer.sum(axis=0) for layer in by_spot.layers.values()]
    np.testing.assert_allclose(sums, pseudobulk[pseudobulk.obs["section"] == "section10", genes].X, rtol=1e-4)


@pytest.fixture
def figures():
    import matplotlib.pyplot as plt

    plt.switch_backend("Agg")
    yield plt
    plt.close("all")


@pytest.mark.slow
def test_scanpy_and_cell2location_draw_every_spot_over_the_image(results, figures):
    import scanpy as sc
    from cell2location.plt import plot_spatial
    from cell2location.utils import select_slide

    section = spotatlas.read_section(results, "section1")
    (axes,) = sc.pl.spatial(section, color="T_NK", show=False)
    assert (len(axes.images), len(axes.collections[0].get_paths())) == (1, 36)

    from_atlas = select_slide(ad.read_h5ad(results / "atlas.h5ad"), "section10")
    from_atlas.obs["T_NK"] = from_atlas.obsm["cells"]["T_NK"]
    for slide, name in ((select_slide(section, "section1"), "section1"), (from_atlas, "section10")):
        axes = plot_spatial(slide, color=["T_NK"], labels=["T/NK"]).axes[0]
        image = SECTIONS[name].uns["spatial"]["section"]["images"]["lowres"]
        np.testing.assert_array_equal(axes.images[0].get_array(), image)
        spots = axes.collections[0].get_offsets()
        assert len(spots) == 36
        assert 0 < spots.min() < spots.max() < len(image)


@pytest.mark.slow
def test_the_examples_in_the_manual_run(results, figures, tmp_path, monkeypatch):
    """Among them is cell2location's run_colocation."""
    (tmp_path / "results").symlink_to(results)
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in examples("python"):
        exec(example, names)
    assert names["fits"]["n_fact3"]["mod"].cell_type_fractions.shape == (4, 3)
    assert names["one_type"].shape == (4, 600)

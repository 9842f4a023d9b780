import shutil
import sys

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import spotatlas
from benchmarks import runs, scenarios
from spotatlas.api import spatial_data
from spotatlas.api.sources import open_results
from spotatlas.cli.simulate import make_section
from spotatlas.core.errors import UserError
from tests.api.study import NAMES, SECTIONS, TISSUE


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


def test_an_atlas_with_counts_needs_no_other_file_and_gives_only_measured_genes(tmp_path):
    sections = {"whole": SECTIONS["section1"], "panel": SECTIONS["section10"][:, 50:].copy()}
    scenarios.untrained(tmp_path, TISSUE, sections, columns={"assay": ["frozen", "FFPE"]}, output={"counts": True})
    shutil.rmtree(tmp_path / "results/work")
    for name, given in sections.items():
        section = spotatlas.read_section(tmp_path / "results/atlas.h5ad", name)
        assert section.shape == given.shape
        np.testing.assert_array_equal(section.X.toarray(), given[:, section.var_names].X.toarray())

    atlas = ad.read_h5ad(tmp_path / "results/atlas.h5ad")
    atlas.X = atlas.X.log1p()
    with pytest.raises(UserError, match="no longer holds counts"):
        spotatlas.expression_by_type(atlas, "whole", "GENE7")


def test_wrong_names_get_a_message(results, tmp_path):
    with pytest.raises(UserError, match=r"no section 'Section10'\. Did you mean 'section10'"):
        spotatlas.read_section(results, "Section10")
    with pytest.raises(UserError, match=r"atlas\.h5ad does not exist"):
        spotatlas.read_section(tmp_path, "section1")
    with pytest.raises(UserError, match=r"no counts of 'CD3D'.*that the section's file has the gene"):
        spotatlas.expression_by_type(results, "section1", ["GENE1", "CD3D"])


def test_expression_by_spot_sums_to_the_pseudobulk(results):
    genes = ["GENE7", "GENE3"]
    by_spot = spotatlas.expression_by_type(results, "section10", genes)
    pseudobulk = ad.read_h5ad(results / "pseudobulk.h5ad")
    sums = [layer.sum(axis=0) for layer in by_spot.layers.values()]
    np.testing.assert_allclose(sums, pseudobulk[pseudobulk.obs["section"] == "section10", genes].X, rtol=1e-4)


@pytest.mark.slow
def test_counts_of_a_type_that_the_reference_lacks_go_to_no_type(tmp_path):
    section = make_section(TISSUE, 400)
    runs.plan(tmp_path, runs.write_sheet(tmp_path, [("A", section)]), TISSUE.signatures.drop(columns="T/NK"))
    runs.judge(runs.fit(tmp_path))
    marker = (TISSUE.signatures["T/NK"] - 10 * TISSUE.signatures.iloc[:, :3].max(axis=1)).idxmax()
    genes = spotatlas.expression_by_type(tmp_path / "results", "A", [marker, "GENE7"])

    sums = np.array([layer.sum(axis=0) for layer in genes.layers.values()])
    np.testing.assert_allclose(
        sums, ad.read_h5ad(tmp_path / "results/pseudobulk.h5ad")[:, genes.var_names].X, rtol=1e-3
    )
    assert sums[:, 0].sum() < 0.5 * genes.X[:, 0].sum()


def test_a_gene_that_was_not_fitted_goes_to_the_types_that_it_follows(tmp_path):
    section = make_section(TISSUE, 400)
    made = np.random.default_rng(0).poisson(section.obsm["truth"].to_numpy() * [0, 3, 1, 0])
    added = ad.AnnData(sparse.csr_matrix(np.column_stack([made.sum(axis=1), 0 * made[:, 0]])), obs=section.obs)
    added.var_names = ["CXCL12", "SILENT"]
    scenarios.untrained(tmp_path, TISSUE, {"A": ad.concat([section, added], axis=1, merge="first")})
    genes = spotatlas.expression_by_type(tmp_path / "results", "A", ["GENE7", "cxcl12", "SILENT"])

    assert list(genes.var["shared_by"]) == ["signatures", "spots", "spots"]
    parts = np.array(list(genes.layers.values()))
    np.testing.assert_allclose(parts[..., 1].sum(axis=0), made.sum(axis=1), rtol=1e-4)
    np.testing.assert_allclose(parts[..., 1].sum(axis=1) / made.sum(), made.sum(axis=0) / made.sum(), atol=0.07)
    assert not parts[..., 2].any()


def test_the_atlas_has_shares_regions_and_niches_in_obs_whatever_its_order(results, tmp_path):
    (tmp_path / "tables").symlink_to(results / "tables")
    edited = ad.read_h5ad(results / "atlas.h5ad")[::-1].copy()
    edited.obs["region"], edited.obs["Type 02"] = "cortex", 7
    edited.write_h5ad(tmp_path / "atlas.h5ad")
    atlas, plain = spotatlas.read_atlas(tmp_path)[::-1], spotatlas.read_atlas(results)

    regions, niches = (pd.read_csv(results / f"tables/{name}s.csv", dtype=str)[name] for name in ("region", "niche"))
    assert list(plain.obs["region"]) == list(atlas.obs["spotatlas_region"]) == list(regions)
    assert list(atlas.obs["niche"]) == list(niches)
    assert list(spotatlas.read_section(results, "section10").obs["niche"]) == list(niches[36:72])
    assert (set(atlas.obs["region"]), set(atlas.obs["Type 02"])) == ({"cortex"}, {7})
    np.testing.assert_array_equal(atlas.obs["Type 02 (cell type)"], plain.obsm["proportions"]["Type 02"])
    np.testing.assert_array_equal(plain.obs["T_NK"], plain.obsm["proportions"]["T_NK"])
    with pytest.warns(UserWarning, match="no counts"):
        section = spotatlas.read_section(plain, "section1")
    np.testing.assert_array_equal(section.obs["T_NK"], section.obsm["cells"]["T_NK"])
    assert list(spotatlas.read_atlas(plain).obs) == list(plain.obs)
    plain.write_h5ad(tmp_path / "saved again.h5ad")


def test_expression_by_type_has_the_columns_of_read_section(results):
    genes = spotatlas.expression_by_type(results, "section10", "GENE7")
    pd.testing.assert_frame_equal(genes.obs, spotatlas.read_section(results, "section10").obs)


def test_the_table_for_spatialdata_has_regions_and_niches_beside_its_own_region(results):
    obs = spatial_data._table(open_results(results), NAMES[::-1], {name: name for name in NAMES}).obs
    expected = spotatlas.read_atlas(results).obs.loc[obs.index]
    for column, in_atlas in {"niche": "niche", "spotatlas_region": "region", "region": "section"}.items():
        assert list(obs[column]) == list(expected[in_atlas])


def test_an_atlas_in_memory_may_be_shuffled_and_annotated(results):
    atlas = ad.read_h5ad(results / "atlas.h5ad")
    atlas = atlas[np.random.default_rng(0).permutation(len(atlas))].copy()
    atlas.obsm["X_umap"] = np.zeros((len(atlas), 2))
    with pytest.warns(UserWarning, match="the AnnData has no counts"):
        section = spotatlas.read_section(atlas, "left/right")
    stored = spotatlas.read_section(results, "left/right")[section.obs_names]
    assert len(section) == 36
    for key in ("spatial", "proportions"):
        np.testing.assert_array_equal(section.obsm[key], stored.obsm[key])
    with pytest.raises(UserError, match="not made by spotatlas"):
        spotatlas.read_section(SECTIONS["section1"], "section1")


def with_umap(atlas):
    atlas.obsm["X_umap"] = np.zeros((len(atlas), 2))
    return atlas


@pytest.mark.parametrize(
    "edit",
    [lambda atlas: atlas[::-1], lambda atlas: atlas[np.argsort(atlas.obsm["spatial"][:, 0])], with_umap],
    ids=["reversed", "sections mixed", "with an embedding"],
)
def test_an_atlas_that_was_edited_and_saved_keeps_each_spots_counts(results, tmp_path, edit):
    (tmp_path / "work").symlink_to(results / "work")
    edit(ad.read_h5ad(results / "atlas.h5ad")).copy().write_h5ad(tmp_path / "edited.h5ad")
    section = spotatlas.read_section(tmp_path / "edited.h5ad", "section10")
    stored = spotatlas.read_section(results, "section10")[section.obs_names]
    assert len(section) == 36
    np.testing.assert_array_equal(section.X.toarray(), stored.X.toarray())
    np.testing.assert_array_equal(section.obsm["proportions"], stored.obsm["proportions"])


def test_an_atlas_that_was_cut_down_and_saved_never_gets_another_sections_counts(results, tmp_path):
    (tmp_path / "work").symlink_to(results / "work")
    ad.read_h5ad(results / "atlas.h5ad")[36:].copy().write_h5ad(tmp_path / "some.h5ad")
    with pytest.warns(UserWarning, match="no counts for 'section10'.*Give the run's results folder"):
        assert spotatlas.read_section(tmp_path / "some.h5ad", "section10").X is None


def test_an_atlas_that_has_lost_a_part_gets_a_message(results):
    atlas = ad.read_h5ad(results / "atlas.h5ad")
    atlas.obs["section"] = atlas.obs["section"].cat.rename_categories({"section1": "Control"})
    with pytest.raises(UserError, match="If you renamed the section"):
        spotatlas.read_section(atlas, "Control")
    with pytest.raises(UserError, match="has no spots"):
        spotatlas.read_section(atlas[:0], "Control")
    del atlas.obsm["cells"]
    with pytest.raises(UserError, match=r"no longer has obsm\['cells'\]"):
        spotatlas.read_section(atlas, "section10")


def test_to_spatialdata_names_the_extra_that_it_needs(results, monkeypatch):
    monkeypatch.setitem(sys.modules, "spatialdata", None)
    with pytest.raises(UserError, match=r"pip install .*\[spatialdata\]"):
        spotatlas.to_spatialdata(results)


@pytest.mark.slow
@pytest.mark.xdist_group("stock")
def test_a_section_without_an_image_is_drawn_on_white(unstained_results, figures):
    import scanpy as sc
    from cell2location.plt import plot_spatial

    section = spotatlas.read_section(unstained_results, "section1")
    (by_scanpy,) = sc.pl.spatial(section, color="T_NK", show=False)
    by_cell2location = plot_spatial(section, color=["T_NK"], labels=["T/NK"]).axes[0]
    assert len(by_scanpy.collections[0].get_paths()) == 36
    backdrop, spots = by_cell2location.images[0].get_array(), by_cell2location.collections[0].get_offsets()
    assert backdrop.min() == 255
    assert (spots.max(axis=0) < backdrop.shape[1::-1]).all()


@pytest.mark.slow
@pytest.mark.xdist_group("stock")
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

"""`make test-scverse` follows docs/scverse.md, in an environment that has squidpy and LIANA."""

import anndata as ad
import numpy as np
import pytest
from scipy import sparse

import spotatlas
from spotatlas.cli.simulate import make_section
from tests.api.study import TISSUE, finished, without_images
from tests.manual import SCVERSE, blocks

# Other packages' own deprecations are not ours to mend.
pytestmark = pytest.mark.filterwarnings("default")
_OTHER_PAIRS = ["CCL19", "CCR7", "CXCL13", "CXCR5", "VEGFA", "KDR"]


def with_a_signal(seed):
    """CXCL12 comes from Type 01, and CXCR4 from the cells beside it. The reference has neither."""
    section, rng = make_section(TISSUE, 144, seed=seed), np.random.default_rng(seed)
    sender = section.obsm["truth"]["Type 01"].to_numpy()
    counts = np.column_stack([rng.poisson([sender, sender]).T, rng.poisson(1, (144, len(_OTHER_PAIRS)))])
    signals = ad.AnnData(sparse.csr_matrix(counts.astype(np.int32)), obs=section.obs)
    signals.var_names = ["CXCL12", "CXCR4", *_OTHER_PAIRS]
    return ad.concat([section, signals], axis=1, merge="first", uns_merge="first")


@pytest.mark.parametrize("has_image", [True, False])
def test_the_page_finds_a_planted_pair_and_its_sender(tmp_path, monkeypatch, figures, has_image):
    import squidpy as sq

    sections = {name: with_a_signal(seed) for seed, name in enumerate(["section1", "section10", "b", "a"])}
    finished(tmp_path, sections if has_image else without_images(sections))
    monkeypatch.chdir(tmp_path)
    names = {}
    for _, example in blocks(SCVERSE):
        exec(example, names)

    assert names["best"].index[0] == "CXCL12^CXCR4"
    assert names["with_types"]["CXCL12^CXCR4"].idxmax() == "Type 01"
    assert names["by_type"].loc["CXCL12"].idxmax() == "Type 01"
    assert names["atlas"].uns["niche_interactions"].sum() == 6 * 4 * 144
    panels = sq.pl.spatial_scatter(names["atlas"], color="Type 01", library_key="section", return_ax=True)
    for axes, name in zip(panels, names["atlas"].obs["section"].cat.categories, strict=True):
        section = spotatlas.read_section("results", name)
        np.testing.assert_allclose(axes.collections[0].get_array(), section.obsm["proportions"]["Type 01"])
        (image,) = (library["images"]["hires"] for library in section.uns["spatial"].values())
        np.testing.assert_array_equal(axes.images[0].get_array(), image)
    assert len(sq.pl.spatial_scatter(section, color="Type 01", return_ax=True).collections[0].get_paths()) == 144

"""`make test-r` runs the manual's R examples, word for word, and checks what they leave in R."""

import os

import anndata as ad
import numpy as np
import pandas as pd
import pytest

from tests.api.study import SECTIONS, finished, without_images
from tests.manual import blocks, examples, shell
from tests.project import ROOT

ON_RESULTS = [text for _, text in blocks(ROOT / "docs/r.md")]
# Left to itself, R reads the last three as a number, a missing value and a truth value.
NAMES = ["section1", "007", "NA", "T"]
GENOTYPES = ["+/+", "-/-", "+/-", "'tis"]
# The objects that the manual takes the reader to have. `visium` has a spot that the atlas lacks, and another order.
BEFORE = """
options(warn = 2)
counts_of <- function(cells) {
  names <- list(paste0("GENE", 1:5), cells)
  Matrix::Matrix(seq_len(5 * length(cells)), 5, dimnames = names, sparse = TRUE)
}
visium <- SeuratObject::CreateSeuratObject(counts_of(sprintf("spot%06d", 36:0)), assay = "Spatial")
seu <- SeuratObject::CreateSeuratObject(counts_of(paste0("cell", 1:6)))
seu$cell_type <- rep(c("a", "b"), 3)
"""
AFTER = """
write.csv(spots, "spots.csv", na = "")
write.csv(quality, "quality.csv", na = "")
write.csv(visium[[]], "visium.csv", na = "")
write.csv(counts, "counts.csv")
write.csv(ggplot2::layer_data(map)[c("x", "y", "PANEL")], "map.csv")
"""


def run_in_r(folder, *pieces):
    (folder / "examples.R").write_text("\n".join(pieces))
    return shell(f"{os.environ['RSCRIPT']} examples.R", folder)


@pytest.mark.parametrize("prepare", [dict, without_images], ids=["with images", "without"])
def test_r_gets_the_atlas_own_names_and_numbers(tmp_path, prepare):
    results = finished(tmp_path, prepare(dict(zip(NAMES, SECTIONS.values(), strict=True))), genotype=GENOTYPES)
    run_in_r(tmp_path, BEFORE, *ON_RESULTS, AFTER)
    atlas, pseudobulk = (ad.read_h5ad(results / name) for name in ("atlas.h5ad", "pseudobulk.h5ad"))

    def left(name):
        return pd.read_csv(tmp_path / name, index_col=0, dtype={"section": str}, keep_default_na=False, na_values="")

    spots, shares = left("spots.csv"), atlas.obsm["proportions"]
    assert spots["section"].tolist() == atlas.obs["section"].tolist()
    assert left("quality.csv")["section"].tolist() == NAMES
    assert spots["genotype"].unique().tolist() == GENOTYPES
    np.testing.assert_allclose(spots["share"], shares["Type 01"], rtol=1e-6)
    np.testing.assert_allclose(spots["at_least"], atlas.obsm["proportions_low"]["Type 01"], rtol=1e-6)

    drawn = left("map.csv")
    np.testing.assert_array_equal(drawn[["x", "y"]] * [1, -1], atlas.obsm["spatial"])
    assert drawn["PANEL"].nunique() == len(NAMES)
    assert (tmp_path / "map.pdf").stat().st_size > 5000

    in_seurat = left("visium.csv")
    assert in_seurat["T/NK"].isna().tolist() == [True] + [False] * 36
    np.testing.assert_allclose(in_seurat["T/NK"][:0:-1], shares["T_NK"][:36], rtol=1e-6)

    counts, expected = left("counts.csv"), pseudobulk[pseudobulk.obs["cell_type"] == "Type 01"]
    assert (counts.columns.tolist(), counts.index.tolist()) == (NAMES, expected.var_names.tolist())
    np.testing.assert_array_equal(counts.T, expected.X.round())


def test_sections_whose_names_are_all_numbers_stay_text(tmp_path):
    """R guesses a type for a whole column, so `007` is in danger only among other numbers."""
    finished(tmp_path, dict(zip(["007", "7", "1e3", "08"], SECTIONS.values(), strict=True)))
    printed = run_in_r(tmp_path, ON_RESULTS[0], "cat(unique(proportions$section), quality$section)")
    assert printed.split() == ["007", "7", "1e3", "08"] * 2


def test_the_other_pages_examples_run(tmp_path):
    others = [text for text in examples("r") if text not in ON_RESULTS]
    assert run_in_r(tmp_path, BEFORE, *others, "cat('done')").endswith("done")

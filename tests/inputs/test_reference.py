from collections import Counter

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from spotatlas.config import Genes, Reference
from spotatlas.config.limits import MAX_CELL_TYPES
from spotatlas.inputs.genes.matching import match_genes
from spotatlas.inputs.genes.names import gene_table
from spotatlas.inputs.matrices.tiles import TILE_ENTRIES
from spotatlas.inputs.reference.summary import ReferenceSummary, load_reference_cells, summarise_reference
from spotatlas.inputs.tables.signature_table import read_signatures, signature_genes, write_signatures
from tests.inputs.builders import (
    STORAGES,
    ensembl_ids,
    log_normalised,
    make_reference,
    refusal,
    save,
    symbols,
    truncate,
)

EVERY_SEEN_GENE = Genes(cell_percentage_cutoff2=0)


def summarise(tmp_path, adata, genes=EVERY_SEEN_GENE, **settings):
    return summarise_reference(Reference(path=str(save(adata, tmp_path / "reference.h5ad")), **settings), genes)


def type_sums(summary):
    sums = pd.DataFrame(summary.sums, columns=summary.genes["name"].tolist())
    return sums.groupby(np.array(summary.cell_types)[summary.groups[:, 0]]).sum()


def assert_sums(summary, adata):
    expected = adata.to_df().astype(float).groupby(adata.obs["cell_type"].astype(str).to_numpy()).sum()
    pd.testing.assert_frame_equal(type_sums(summary), expected.loc[:, expected.any()], check_like=True)


@pytest.mark.parametrize(("seed", "storage"), list(enumerate(STORAGES)))
def test_the_statistics_are_those_of_the_kept_cells_in_any_order_and_storage(tmp_path, seed, storage):
    rng = np.random.default_rng(seed)
    adata = make_reference(seed, types=("T", "B", "doublet", "NK"))
    adata.X[:, 1] = rng.choice([0, 127, 128, 70_000], adata.n_obs)
    adata.obs["donor"] = rng.choice([3, 5], adata.n_obs)
    adata = adata[rng.permutation(adata.n_obs)][:, rng.permutation(adata.n_vars)].copy()
    kept = adata[adata.obs["cell_type"] != "doublet"].copy()
    adata.X = STORAGES[storage](adata.X)
    settings = {"batch": "batch", "covariates": ["donor"], "exclude_types": ["doublet"]}
    summarise(tmp_path, adata, **settings).save(tmp_path / "summary")
    summary = ReferenceSummary.load(tmp_path / "summary")

    counts = kept.to_df().loc[:, lambda table: table.any()]
    grouped = counts.groupby([kept.obs[key].astype(str) for key in ("cell_type", "batch", "donor")])
    assert (summary.cell_types, summary.genes["name"].tolist()) == (["B", "NK", "T"], list(counts))
    assert summary.left_out_types == {"doublet": "listed in reference.exclude_types"}
    np.testing.assert_array_equal(summary.groups, np.column_stack(grouped.size().index.codes))
    np.testing.assert_array_equal(summary.n_cells, grouped.size())
    np.testing.assert_array_equal(summary.sums, grouped.sum())
    assert {(gene, count): n for gene, count, n in zip(*summary.histogram, strict=True)} == Counter(
        (gene, counts.iat[cell, gene]) for cell, gene in np.argwhere(counts)
    )

    cells = load_reference_cells(Reference(path=str(tmp_path / "reference.h5ad"), **settings), EVERY_SEEN_GENE)
    assert (cells.X.format, cells.X.dtype) == ("csr", np.float32)
    pd.testing.assert_frame_equal(cells.to_df(), counts)
    assert list(cells.obs.select_dtypes("category")) == ["label", "batch", "covariate_0"]
    assert cells.obs["label"].tolist() == kept.obs["cell_type"].tolist()


@pytest.mark.parametrize("storage", ["csr", "csc"])
def test_a_reference_of_several_tiles_gives_the_same_sums_and_cells(tmp_path, storage):
    counts = np.random.default_rng(0).integers(1, 5, (TILE_ENTRIES // 2000 + 100, 2000), dtype=np.uint8)
    adata = anndata.AnnData(STORAGES[storage](counts), var=pd.DataFrame(index=symbols(2000)))
    adata.obs["cell_type"] = np.resize(["B", "T", ""], len(counts))
    np.testing.assert_array_equal(summarise(tmp_path, adata).sums, [counts[0::3].sum(0), counts[1::3].sum(0)])
    cells = load_reference_cells(Reference(path=str(tmp_path / "reference.h5ad")), Genes())
    np.testing.assert_array_equal(cells.X.toarray(), counts[np.arange(len(counts)) % 3 < 2])


def test_each_step_of_the_gene_filter_is_counted(tmp_path):
    adata = make_reference(n_cells=400, n_genes=9)
    adata.var_names = ["COMMON", "RARE_STRONG", "RARE_WEAK", "TOO_RARE", "MT-CO1", "mt-Nd1", "MTOR", "TBCE", "TBCE-1"]
    adata.X[:] = 0
    for gene, (n_cells, count) in enumerate([(13, 1), (6, 2), (12, 1), (5, 9), *[(99, 1)] * 5]):
        adata.X[:n_cells, gene] = count
    summary = summarise(tmp_path, adata, Genes())
    assert summary.genes["name"].tolist() == ["COMMON", "RARE_STRONG", "MTOR"]
    assert summary.removed_genes == {
        "mitochondrial": 2,
        "too rarely expressed in the reference": 2,
        "name repeated in the reference": 2,
    }
    assert "names are repeated ('TBCE')" in summary.warnings[0]
    assert "MT-CO1" in set(summarise(tmp_path, adata, Genes(drop_mitochondrial=False)).genes["name"])


def test_mitochondrial_genes_are_known_by_id_too(tmp_path):
    adata = make_reference(n_genes=3)
    adata.X += 1
    adata.var_names = ["ENSG00000198804", "ENSMUSG00000064351", "ENSG00000141510"]
    assert summarise(tmp_path, adata).genes["name"].tolist() == ["ENSG00000141510"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_gene_filter_is_cell2locations(tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    from cell2location.utils.filtering import filter_genes

    rng = np.random.default_rng(0)
    adata = make_reference(n_cells=1000, n_genes=2000)
    adata.X = sparse.csr_matrix(
        (rng.random(adata.shape) < 0.05 * rng.random(2000)) * (1 + rng.poisson(0.12, adata.shape))
    )
    expected = filter_genes(adata.copy(), cell_count_cutoff=5, cell_percentage_cutoff2=0.03, nonz_mean_cutoff=1.12)
    assert 500 < len(expected) < 1500
    assert summarise(tmp_path, adata, Genes()).genes["name"].tolist() == expected.tolist()


@pytest.mark.parametrize("section_has", ["symbols", "IDs", "IDs and newer symbols"])
def test_signatures_given_back_match_the_same_genes(tmp_path, section_has):
    adata, ids = make_reference(), ensembl_ids(80)
    adata.X += 1
    adata.var = pd.DataFrame({"feature_name": ["GENE1", *symbols(80)[1:]]}, index=ids)
    genes = summarise(tmp_path, adata).genes
    write_signatures(pd.DataFrame(1.0, index=genes["name"], columns=["B", "T"]), tmp_path / "signatures.csv")
    section = gene_table(*{"symbols": [symbols(80)], "IDs": [ids]}.get(section_has, [symbols(80) + "A", ids]))
    for reference in (genes, signature_genes(read_signatures(tmp_path / "signatures.csv"))):
        found = match_genes(reference, {"S": section}, reference_file="reference")
        assert found.columns["S"].tolist() == list(range(2 if section_has == "symbols" else 0, 80))


def test_type_names_pass_through_as_given(tmp_path):
    types = ["L2/3 IT", "L2_3 IT", "Müller glia", "肝細胞"]
    assert summarise(tmp_path, make_reference(types=types[::-1])).cell_types == types


def test_unlabelled_cells_small_types_and_unused_categories_are_left_out(tmp_path):
    adata = make_reference()
    adata.obs.iloc[:5, 0] = [None, "", "nan", "NA", "lonely"]
    adata.obs.iloc[4, 1] = "b0"
    for key in ("cell_type", "batch"):
        adata.obs[key] = adata.obs[key].astype("category").cat.add_categories("unused")
    summary = summarise(tmp_path, adata, batch="batch")
    assert_sums(summary, adata[5:])
    assert summary.groups.max(axis=0).tolist() == [2, 1]
    assert summary.left_out_types == {"lonely": "1 cell, and reference.min_cells is 5"}
    assert ["left out 4 cells with no label" in warning for warning in summary.warnings] == [True]
    assert "lonely" in summarise(tmp_path, adata, min_cells=1).cell_types


def test_a_type_found_in_one_batch_gets_a_warning(tmp_path):
    adata = make_reference()
    assert summarise(tmp_path, adata, batch="batch").warnings == []
    adata.obs["batch"] = np.where(adata.obs["cell_type"] == "NK", "b1", adata.obs["batch"])
    assert "1 type found in one batch only ('NK')" in summarise(tmp_path, adata, batch="batch").warnings[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": "celltype"}, "no column 'celltype'. Did you mean 'cell_type'? Set reference.label"),
        ({"batch": "run", "covariates": ["age"]}, "2 problems"),
        ({"batch": "cell"}, "obs['cell'] has 120 different values for 120 cells"),
        ({"covariates": ["cell"]}, "Set reference.covariates to a column such as"),
        ({"batch": "cell_type"}, "'cell_type' is named more than once"),
        ({"exclude_types": ["nk"]}, "has no type 'nk'. Did you mean 'NK'?"),
        ({"exclude_types": ["NK", "T"]}, "of which 1 remain"),
        ({"layer": "counts"}, "has no slot 'counts'"),
    ],
    ids=str,
)
def test_settings_that_do_not_fit_the_file_are_named(tmp_path, settings, message):
    adata = make_reference()
    adata.obs["cell"] = adata.obs_names
    found = refusal(summarise, tmp_path, adata, **settings)
    assert "reference.h5ad" in found
    assert message in found


def test_too_many_types_are_refused(tmp_path):
    adata = make_reference(n_cells=MAX_CELL_TYPES + 1, types=symbols(MAX_CELL_TYPES + 1))
    assert "There must be 2 to 200" in refusal(summarise, tmp_path, adata, min_cells=1)


def test_a_type_without_counts_is_refused(tmp_path):
    adata = make_reference()
    adata.X[1::3] = 0
    assert "the cells of 'NK' have no counts" in refusal(summarise, tmp_path, adata)


def test_a_normalised_reference_is_refused(tmp_path):
    adata = make_reference()
    adata.X = log_normalised(adata.X)
    assert "no slot holds counts. X holds fractional values" in refusal(summarise, tmp_path, adata)
    assert "look normalised" in refusal(summarise, tmp_path, adata, layer="X")


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("round_counts", [False, True])
def test_one_normalised_batch_is_named(tmp_path, storage, round_counts):
    adata = make_reference()
    adata.X = STORAGES[storage](np.vstack([adata.X[:60], log_normalised(adata.X[60:])]))
    message = refusal(summarise, tmp_path, adata, batch="batch", round_counts=round_counts)
    assert "in batch 'b2', X holds fractional values" in message
    assert "look normalised" in message


def test_ambient_corrected_counts_are_rounded_on_request(tmp_path):
    adata, corrected = make_reference(), make_reference()
    corrected.X = np.maximum(0, adata.X - 0.4 * np.random.default_rng(0).random(adata.shape))
    assert "set reference.round_counts: true" in refusal(summarise, tmp_path, corrected)
    summary = summarise(tmp_path, corrected, round_counts=True)
    assert_sums(summary, adata)
    assert "rounded to whole numbers" in summary.warnings[0]


@pytest.mark.parametrize("names_kept", [True, False])
def test_a_file_from_seuratdisk_is_read(tmp_path, names_kept):
    """It has scaled variable genes in X, counts in raw, gene names in a column `_index`, and labels as codes."""
    adata = make_reference()
    counts = sparse.csr_matrix(adata.X.astype(np.float64))
    with h5py.File(tmp_path / "seurat.h5ad", "w") as file:
        file["X"], file["var/_index"] = adata.X[:, :5] - 1.5, symbols(5).astype("S")
        for key in ("data", "indices", "indptr"):
            file[f"raw/X/{key}"] = getattr(counts, key)
        file["raw/X"].attrs.update({"encoding-type": [b"csr_matrix"], "shape": counts.shape})
        file["raw/var/index"], file["raw/var/_index"] = np.arange(80), symbols(80).astype("S")
        file["raw/var"].attrs["_index"] = "index"
        file["obs/_index"], file["obs/cell_type"] = adata.obs_names.to_numpy().astype("S"), np.arange(120) % 3
        if names_kept:
            file["obs/__categories/cell_type"] = [b"B", b"NK", b"T"]
        else:
            adata.obs["cell_type"] = np.arange(120) % 3
    summary = summarise_reference(Reference(path=str(tmp_path / "seurat.h5ad")), EVERY_SEEN_GENE)
    assert_sums(summary, adata)
    assert "taken from .raw, with 75 genes that X lacks ('GENE5', " in summary.warnings[0]
    assert ["are numbers" in warning for warning in summary.warnings[1:]] == ([] if names_kept else [True])


def test_files_that_are_no_reference_are_named(tmp_path):
    truncate(save(make_reference(), tmp_path / "cut.h5ad"))
    (tmp_path / "seurat.RData").touch()
    for name in ("other.h5", "other.hdf5"):
        h5py.File(tmp_path / name, "w").close()
    for name, message in {
        "cut.h5ad": "cut.h5ad is truncated",
        "absent.h5ad": "absent.h5ad does not exist",
        "other.h5": "holds no 10x count matrix",
        "other.hdf5": "not a kind of file that counts are read from",
        "absent.rds": "absent.rds does not exist",
        "seurat.RData": "save the object with saveRDS",
    }.items():
        assert message in refusal(summarise_reference, Reference(path=str(tmp_path / name)), Genes())

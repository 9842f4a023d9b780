"""Files as their makers wrote them. They are not ours to ship, so these tests run only where they are found."""

import numpy as np
import pytest

from benchmarks.measures import DATA
from spotatlas.config import Genes, Reference, Spots
from spotatlas.inputs.platforms.table import open_dataset
from spotatlas.inputs.reference.cells import open_cells
from spotatlas.inputs.reference.summary import summarise, summarise_reference
from tests.inputs.builders import ingest, refusal, stored_counts

FORMATS = DATA / "formats"
pytestmark = pytest.mark.skipif(not FORMATS.is_dir(), reason="the collection of real files is not here")


@pytest.mark.parametrize(
    ("path", "n_spots", "total"),
    [
        ("sr1_muscle_prefixed", 982, 5_772_682),
        ("sr1_scanpy", 100, 932),
        ("sr1_raw_mtx_two_sections/section1", 22, 384),
        ("sr1_raw_mtx_two_sections/section1/outs/raw_feature_bc_matrix", 22, 622),  # cut differently from the .h5
        ("sr2_mtx_two_samples/sample01", 12, 2951),
        ("sr2_mtx_two_samples/sample02", 13, 2762),
    ],
)
def test_real_sections_are_read(tmp_path, path, n_spots, total):
    store = ingest(tmp_path, FORMATS / path)
    counts = stored_counts(store)
    assert (len(counts), counts.to_numpy().sum(), store.warnings) == (n_spots, total, [])
    assert store["S"].image().pixels.shape[2] == 3


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("sr1_raw_mtx_two_sections/section2", "no position for 1 barcode"),
        ("hd_visiumio", "all 10 spots are empty"),
        ("geo_prefixed_no_matrix", "the count matrix is missing"),
        (
            "sr21_raw_probe_h5",
            "per-probe matrix, which has several rows for a gene. Give filtered_feature_bc_matrix.h5",
        ),
        ("sr21_raw_probe_h5/raw_probe_bc_matrix.h5", "per-probe matrix"),
        ("cellranger_v2_v3/1.2.0", "has no positions"),
        ("cellranger_v2_v3/1.2.0/multiple_genomes.h5", "has no positions"),
        ("cellranger_v2_v3/1.2.0/filtered_gene_bc_matrices/hg19_chr21", "has no positions"),
        ("cellranger_v2_v3/3.0.0", "has no positions"),
        ("cellranger_v2_v3/3.0.0/filtered_feature_bc_matrix", "has no positions"),
        ("h5ad_old_format_not_counts/10x_pbmc68k_reduced.h5ad", "no slot holds counts"),
        ("h5ad_squidpy_visium/test_data.h5ad", "no slot holds counts"),
    ],
)
def test_real_files_that_are_no_section_are_named(tmp_path, path, message):
    assert message in refusal(ingest, tmp_path, FORMATS / path)


def test_cellxgene_keeps_its_counts_in_raw():
    with open_dataset(FORMATS / "h5ad_cellxgene/example_valid.h5ad", Spots()) as file:
        counts = file.counts()
    assert counts.slot == "raw"
    assert counts.genes["id"][:2].tolist() == ["ENSG00000127603", "ENSG00000141510"]


def test_labels_of_the_old_format_have_their_names():
    with open_dataset(FORMATS / "h5ad_old_format_not_counts/10x_pbmc68k_reduced.h5ad", Spots()) as file:
        assert "CD4+/CD25 T Reg" in set(file.obs["bulk_labels"])


def rds(folder):
    return next((FORMATS / folder).glob("*.rds"))


@pytest.mark.parametrize(
    ("folder", "label", "shape", "total"),
    [
        ("rds_seurat_v3", "seurat_annotations", (90, 13_714), 292_992),
        ("rds_seurat_v4", "RNA_snn_res.1", (80, 230), 19_633),
        ("rds_seurat_v5", "RNA_snn_res.1", (80, 230), 19_633),
        ("rds_sce_from_seurat", "ident", (80, 230), 19_633),
        ("rds_seurat_v5_old_assay", "seurat_annotations", (214, 2_000), 168_337),
        ("rds_sce_sparse", "cluster_id", (1_556, 1_267), 2_338_396),
        ("rds_seurat_v5_split_layers", "cluster_id", (400, 1_267), 658_840),
        ("rds_sce_dense", "cell_type1", (200, 200), 817_534),
    ],
)
def test_real_r_objects_give_their_cells_genes_and_counts(folder, label, shape, total):
    reference = Reference(path=str(rds(folder)), label=label)
    with open_cells(reference) as cells:
        counts = cells.read(np.arange(len(cells.obs)), cells.counts.genes.index.to_numpy())
        summary, _ = summarise(cells, Genes())
    assert (counts.shape, counts.sum()) == (shape, total)
    assert [warning for warning in summary.warnings if "measure" in warning] == []


@pytest.mark.parametrize(
    "name",
    [
        "function_in_misc",
        "missing_label",
        pytest.param("neighbour_index", marks=pytest.mark.slow),
        "raw_in_misc",
        "zstd",
    ],
)
def test_parts_of_a_seurat_object_that_are_not_needed_do_no_harm(name):
    with open_cells(Reference(path=str(FORMATS / f"rds_seurat_v5_extras/{name}.rds"), label="type")) as cells:
        assert cells.read(np.arange(120), np.arange(300)).sum() > 0
        assert cells.groups.rows.tolist() == list(range(name == "missing_label", 120))


def test_an_object_of_seurat_2_gets_the_line_that_updates_it():
    assert "UpdateSeuratObject" in refusal(summarise_reference, Reference(path=str(rds("rds_seurat_v2"))), Genes())


def test_a_real_seurat_section_lies_on_its_image(tmp_path):
    store = ingest(tmp_path, rds("rds_seurat_v5_visium"))
    counts, spots = stored_counts(store), store["S"].spots().set_index("barcode")
    assert (counts.shape, counts.to_numpy().sum(), store.warnings) == ((400, 1_500), 1_375_176, [])
    assert spots.loc["AAACACCAATAACTGC-1"].tolist() == [2788, 8553]
    assert (store["S"].image().pixels.shape, round(store["S"].spot_diameter())) == ((599, 600, 3), 89)

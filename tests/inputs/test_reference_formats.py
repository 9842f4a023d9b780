"""One reference in every format. tests/fixtures/r_objects/make.R wrote the R objects, with Seurat itself."""

import gzip
import shutil
import textwrap

import anndata
import numpy as np
import pandas as pd
import pytest

from spotatlas.config import Genes, Reference, parse_settings
from spotatlas.inputs.r_objects import r_matrices, values
from spotatlas.inputs.reference.cells import open_cells
from spotatlas.inputs.reference.summary import load_reference_cells, summarise_reference
from spotatlas.runtime.declarations import UserFiles
from tests.inputs.builders import R_COUNTS, R_OBJECTS, Slide, refusal, save, write_run
from tests.project import ROOT

TYPES = np.resize(["T", "Müller glia", "B"], 48)
MEANS = R_COUNTS.groupby(TYPES).mean()
BARCODES = np.array([f"{i:012b}".replace("0", "A").replace("1", "C") + "-1" for i in range(48)])
LABELS = pd.DataFrame({"cell_type": TYPES, "donor": np.resize(["a", "b"], 48)}, BARCODES)


def means(path, **settings):
    summary = summarise_reference(Reference(path=str(path), **settings), Genes())
    return pd.DataFrame(summary.cluster_means(), summary.cell_types, summary.genes["symbol"].tolist())


def cell_ranger(folder, labels=LABELS, **layout):
    genes = R_COUNTS.columns.to_numpy()
    cells = Slide(R_COUNTS.to_numpy(), BARCODES, genes, genes, np.zeros((48, 2)), np.ones(48))
    labels.to_csv(folder / "cells.csv")
    write_run(folder / "run/outs", cells, positions=None, image=None, **layout)
    return {"path": str(folder / "run"), "metadata": str(folder / "cells.csv")}


def test_every_format_gives_the_same_statistics_and_cells(tmp_path):
    cells = anndata.AnnData(R_COUNTS, obs=LABELS.set_axis(R_COUNTS.index))
    (tmp_path / "geo.rds.gz").write_bytes(gzip.compress((R_OBJECTS / "split_layers.rds").read_bytes()))
    for folder in ("h5", "mtx"):
        (tmp_path / folder).mkdir()
    references = [
        {"path": str(save(cells, tmp_path / "cells.h5ad"))},
        {"path": str(save(cells, tmp_path / "anndata.h5"))},
        {"path": str(R_OBJECTS / "split_layers.rds")},
        {"path": str(tmp_path / "geo.rds.gz")},
        cell_ranger(tmp_path / "mtx", matrix="mtx", gz=True),
        cell_ranger(tmp_path / "h5") | {"path": str(tmp_path / "h5/run/outs/filtered_feature_bc_matrix.h5")},
    ]
    summaries = [summarise_reference(Reference(**each, batch="donor"), Genes()) for each in references]
    assert len({(summary.fingerprint(), *summary.genes["name"], *summary.warnings) for summary in summaries}) == 1
    np.testing.assert_allclose(summaries[0].cluster_means(), MEANS)
    for each in references:
        np.testing.assert_array_equal(load_reference_cells(Reference(**each), Genes()).X.toarray(), R_COUNTS)


def test_long_vectors_are_read_from_the_file_in_pieces(monkeypatch):
    monkeypatch.setattr(values, "LONG_VECTOR", 40)
    monkeypatch.setattr(r_matrices, "spans", lambda pointers: ((row, row + 1) for row in range(len(pointers) - 1)))
    pd.testing.assert_frame_equal(means(R_OBJECTS / "split_layers.rds"), MEANS)


def test_the_columns_of_an_r_object_keep_their_kinds_and_their_missing_values():
    with open_cells(Reference(path=str(R_OBJECTS / "split_layers.rds"), label="ident")) as cells:
        obs = cells.obs
    assert obs["ident"].tolist() == obs["cell_type"].tolist() == TYPES.tolist()
    assert (obs["age"].tolist()[:3], obs["doublet"].tolist()[:3]) == ([pd.NA, 1, 2], [True, pd.NA, False])


def test_the_assay_is_rna_unless_another_is_named():
    path = R_OBJECTS / "split_layers.rds"
    pd.testing.assert_frame_equal(means(path, layer="ADT"), 2 * MEANS.iloc[:, :3])
    assert "has the assays 'RNA', 'ADT', and none named 'SCT'" in refusal(means, path, layer="SCT")


def test_genes_that_a_layer_does_not_list_are_not_taken_for_zeros():
    summary = summarise_reference(Reference(path=str(R_OBJECTS / "merged_panels.rds")), Genes())
    assert "left out 2 genes ('GENE1', 'GENE0')" in summary.warnings[0]
    assert "the 24 cells of the layer 'counts.1'" in summary.warnings[0]
    found = means(R_OBJECTS / "merged_panels.rds")
    pd.testing.assert_frame_equal(found, MEANS.iloc[:, 2:], check_like=True)


def test_an_object_that_cannot_be_read_gets_the_lines_that_export_it(tmp_path):
    lines = textwrap.dedent(values.EXPORT.partition("\n")[2])
    assert lines in (ROOT / "docs/inputs.md").read_text()
    assert "holds a list, not one Seurat object" in refusal(means, R_OBJECTS / "list.rds")
    whole, rng = gzip.decompress((R_OBJECTS / "split_layers.rds").read_bytes()), np.random.default_rng(0)
    for content in (b"", b"<html>", whole[:9000], gzip.compress(whole)[:5000], whole[:30] + rng.bytes(900)):
        (tmp_path / "cut.rds").write_bytes(content)
        message = refusal(means, tmp_path / "cut.rds")
        assert message.startswith(f"{tmp_path / 'cut.rds'} is truncated")
        assert message.endswith(values.EXPORT)


SAVED_AS = {
    "pandas": lambda table: table.to_csv(),
    "R's write.table": lambda table: table.to_csv(sep="\t").lstrip("\t"),
    "Loupe": lambda table: table.rename(columns={"cell_type": "Cell Type"}).to_csv(index_label="Barcode"),
    "barcodes last, rows numbered": lambda table: table.assign(cell=table.index).reset_index(drop=True).to_csv(),
    "a second column of types": lambda table: table.assign(CellType="cell").to_csv(),
    "without -1": lambda table: table.to_csv().replace("-1", ""),
    "with .1": lambda table: table.to_csv().replace("-1", ".1"),
    "with the sample's name": lambda table: table.rename(index="S1_{}".format).to_csv(),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_labels_follow_their_barcodes_however_they_were_saved(tmp_path, way):
    reference = cell_ranger(tmp_path) | {"metadata": str(tmp_path / "cells.tsv.gz")}
    (tmp_path / "cells.tsv.gz").write_bytes(
        gzip.compress(SAVED_AS[way](LABELS.sample(frac=1, random_state=0)).encode())
    )
    pd.testing.assert_frame_equal(means(**reference), MEANS)


def test_cells_that_only_one_of_the_files_has_are_counted(tmp_path):
    labels = pd.concat([LABELS[3:], LABELS[:2].set_axis(["GGGGGGGGGGGG-1", BARCODES[0].replace("-1", "-2")])])
    summary = summarise_reference(Reference(**cell_ranger(tmp_path, labels)), Genes())
    np.testing.assert_allclose(summary.cluster_means(), R_COUNTS[3:].groupby(TYPES[3:]).mean())
    assert "lists 2 cells that" in summary.warnings[0]
    assert "left out 3 cells with no label" in summary.warnings[1]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS.reset_index(drop=True), "no column holds the barcodes"),
        (pd.concat([LABELS, LABELS[1:2]]), f"line 3: the barcode '{BARCODES[1]}' stands for several cells"),
        (pd.concat([LABELS.rename(index=f"{name}_{{}}".format) for name in "ab"]), "stands for several cells"),
        (LABELS.rename(columns={"cell_type": "cluster"}), "has no column 'cell_type'"),
        (LABELS.set_axis([*BARCODES[:3], *("GG" + name for name in BARCODES[3:])]), "only 3 of its 48 barcodes"),
        (LABELS[:0], "lists no cells"),
    ],
)
def test_labels_that_cannot_be_matched_are_refused(tmp_path, labels, message):
    found = refusal(means, **cell_ranger(tmp_path, labels))
    assert "cells.csv" in found
    assert message in found


def test_one_type_in_two_spellings_gets_a_warning(tmp_path):
    labels = LABELS.assign(cell_type=np.resize(["T cell", "T\u00a0Cell", "CD4+", "CD4-"], 48))
    (warning,) = summarise_reference(Reference(**cell_ranger(tmp_path, labels)), Genes()).warnings
    assert "the types 'T cell', 'T\u00a0Cell' differ only in letter case or spacing" in warning


def test_counts_alone_ask_for_labels(tmp_path):
    assert "Set reference.metadata" in refusal(means, cell_ranger(tmp_path)["path"])


def test_every_file_that_is_read_is_declared(tmp_path):
    reference = cell_ranger(tmp_path, matrix="mtx")
    shutil.copy(tmp_path / "cells.csv", tmp_path / "run/unread.txt")
    settings = parse_settings({"samples": "all.h5ad", "reference": reference, "mapping": {"cells_per_spot": 8}})
    assert sorted(UserFiles(settings).reference) == sorted(map(str, tmp_path.rglob("*.[cmt][st][vx]")))


def test_renamed_types_are_merged_before_their_cells_are_counted():
    path, merged = R_OBJECTS / "split_layers.rds", np.where(TYPES == "Müller glia", "glia", "T")
    names = {"B": "T", "Müller glia": "glia"}
    pd.testing.assert_frame_equal(means(path, rename_types=names), R_COUNTS.groupby(merged).mean())
    assert "of which 1 remain" in refusal(means, path, rename_types=names, min_cells=17)
    assert "of which 1 remain" in refusal(means, path, rename_types=names, exclude_types=["glia"])
    pd.testing.assert_series_equal(means(path, rename_types=names, exclude_types=["B"]).loc["T"], MEANS.loc["T"])
    pd.testing.assert_series_equal(means(path, rename_types={"B": "T", "T": "B"}).loc["B"], MEANS.loc["T"].rename("B"))
    assert "no type 'b'. Did you mean 'B'? Correct reference.rename_types" in refusal(
        means, path, rename_types={"b": "T"}
    )


@pytest.mark.parametrize("names", [["B", "T"], {"T": ["CD4", "CD8"]}, {"B": None}, {False: "B"}], ids=str)
def test_new_names_in_another_form_are_explained(names):
    config = {"reference": {"path": "cells.rds", "rename_types": names}, "mapping": {"cells_per_spot": 8}}
    assert refusal(parse_settings, config).startswith("config/config.yaml: reference.rename_types: ")

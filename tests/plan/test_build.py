"""The plan from real ingested sections, without the workflow around it."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

from benchmarks import runs
from spotatlas.cli.simulate import make_reference, make_section, make_tissue
from spotatlas.config import parse_settings
from spotatlas.core.errors import UserError
from spotatlas.plan.describe import describe
from spotatlas.plan.selection import Selection
from spotatlas.runtime.in_process import InProcessRun
from spotatlas.runtime.requests import Requests
from tests.config.test_settings import settings

TISSUE = make_tissue(80, 3)


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plan")
    sections = {"A": make_section(TISSUE, 60), "B": make_section(TISSUE, 40, seed=1)[:, 5:]}
    both = ad.concat(sections, label="section", index_unique="-")
    both.obs["region"] = np.where(np.arange(100) < 12, "tumour", "stroma")
    both.obs["nuclei"] = np.where(np.arange(100) < 3, np.arange(100), np.nan)
    both.write_h5ad(folder / "all.h5ad")

    def make(**changes):
        planned = runs.plan(folder, folder / "all.h5ad", TISSUE.signatures, **changes)
        return planned.plan, planned.selection

    return make


def test_the_plan_in_words_and_the_selection_on_disk(plan, tmp_path):
    made, selection = plan(chunking={"max_spots": 34, "stratify_by": "region"})
    selection.save(tmp_path / "selection.npz")

    words = describe(made)
    assert "100 spots in 2 sections, and 3 cell types from" in words
    assert words.splitlines()[0].endswith("signatures.csv.")
    assert "One job first learns the parameters that all chunks share" in words
    twice = plan(chunking={"max_spots": 34}, mapping={"priors": "cell2location"})[0]
    assert "Each chunk is fitted twice" in describe(twice)
    assert "Chunk 3: 33 spots, about" in words
    assert selection.spots["chunk"][:12].value_counts().tolist() == [4, 4, 4]
    pd.testing.assert_frame_equal(Selection.load(tmp_path / "selection.npz").spots, selection.spots)


def test_signatures_that_are_scaled_to_one_total_are_said_to_give_shares_of_rna(tmp_path):
    sheet = runs.write_sheet(tmp_path, [("A", make_section(TISSUE, 20)[:, 5:].copy())])
    per_million = (1e6 * TISSUE.signatures / TISSUE.signatures.sum()).round(1)
    scaled, means = (runs.plan(tmp_path, sheet, table).plan for table in (per_million, TISSUE.signatures))

    assert "\nThe signatures are all scaled to one total, so the results are shares of RNA" in describe(scaled)
    assert "shares of RNA" not in describe(means)
    assert scaled.warnings == means.warnings


@pytest.mark.parametrize(
    "changes",
    [
        {"mapping": {"priors": "cell2location", "engine": "cell2location"}},
        {"mapping": {"priors": "cell2location"}, "chunking": {"globals": "independent"}},
    ],
)
def test_chunks_can_be_models_of_their_own(plan, changes):
    made, _ = plan(**changes | {"chunking": {"max_spots": 50, **changes.get("chunking", {})}})
    assert (len(made.chunks), made.assays[0].globals_from) == (2, None)


def test_spots_below_min_counts_are_listed(plan):
    totals = plan()[1].spots["total"]
    made, selection = plan(spots={"min_counts": int(totals.nsmallest(4).max())})
    assert (made.n_spots, made.n_dropped_spots, len(selection.dropped)) == (97, 3, 3)


def test_a_plan_sized_on_a_login_node_is_not_sent_to_gpus(plan):
    made, _ = plan()
    made.chunks[0].device_bytes["cuda"] = 50 * 2**30
    requests = Requests(settings(), executor="slurm")
    with pytest.raises(UserError, match=r"Set chunking\.memory_gb"):
        requests.chunk_bytes(made, made.chunks[0])


def test_nuclei_come_from_a_column_or_a_table(plan, tmp_path):
    table = "Nuclei of 2026\nSection;Barcode;Count\nA;spot000000-A;0\nA;spot000001-A;1\nA;spot000002-A;2,0\n"
    table += "A;spot000003-A;\nZ;x;9\n"
    (tmp_path / "nuclei.csv").write_text(table)

    from_column = plan(nuclei={"column": "nuclei"})[1].spots["nuclei"]
    made, selection = plan(nuclei={"path": str(tmp_path / "nuclei.csv")})

    np.testing.assert_array_equal(from_column, [0, 1, 2] + [np.nan] * 97)
    np.testing.assert_array_equal(selection.spots["nuclei"], from_column)
    assert "left out 1 count of spots" in made.warnings[-1]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("A,spot000000-A,-1", "the count of 'A spot000000-A' is '-1'"),
        ("A,spot000000-A,many", "is 'many'"),
        ("A,spot000000-A,1\nA,spot000000-A,2", "listed twice"),
        ("a1,AAAC-1,4", "no count belongs to a spot of the atlas. Its first is 'a1 AAAC-1'"),
    ],
)
def test_a_wrong_nuclei_table_is_explained(plan, tmp_path, rows, message):
    (tmp_path / "nuclei.csv").write_text(f"section,barcode,count\n{rows}\n")
    with pytest.raises(UserError, match=f"nuclei.csv: .*{message}"):
        plan(nuclei={"path": str(tmp_path / "nuclei.csv")})


def test_a_nuclei_row_without_a_barcode_is_named_by_its_line(plan, tmp_path):
    (tmp_path / "nuclei.csv").write_text("section,barcode,count\nA,spot000000-A,1\nTotal,,1\n")
    with pytest.raises(UserError, match=r"nuclei\.csv, line 3: the section or the barcode is empty"):
        plan(nuclei={"path": str(tmp_path / "nuclei.csv")})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"chunking": {"stratify_by": ["regoin"]}}, "Did you mean 'region'"),
        ({"mapping": {"assays": {"HD": {"cells_per_spot": 1}}}}, "mapping.assays names 'HD', which no section has"),
        ({"nuclei": {"column": "cells"}}, "no section has the nuclei.column 'cells'"),
        ({"spots": {"min_counts": 10**6}}, "no spot of section 'B' has spots.min_counts"),
    ],
)
def test_settings_that_do_not_suit_the_data_are_explained(plan, changes, message):
    with pytest.raises(UserError, match=message):
        plan(**changes)


@pytest.mark.parametrize(("key", "cure"), [("signatures", "Delete its column"), ("path", "reference.exclude_types")])
def test_a_type_that_is_zero_on_the_shared_genes_is_refused(tmp_path, key, cure):
    signatures, cells = TISSUE.signatures.copy(), make_reference(TISSUE, 6)
    signatures.iloc[10:, 1] = 0
    cells.X = cells.X.toarray() * np.repeat(signatures.T.to_numpy() > 0, 6, axis=0)
    files = {"signatures": tmp_path / "signatures.csv", "path": tmp_path / "cells.h5ad"}
    signatures.to_csv(files["signatures"])
    cells.write_h5ad(files["path"])
    sheet = runs.write_sheet(tmp_path, [("A", make_section(TISSUE, 20)[:, 10:].copy())])
    config = {"samples": str(sheet), "reference": {key: str(files[key])}, "mapping": {"cells_per_spot": 8}}
    with pytest.raises(UserError, match=f"{files[key].name}: the type 'Type 02' is zero for all .*{cure}"):
        InProcessRun(parse_settings(config), tmp_path / "results").plan()


@pytest.mark.parametrize(("priors", "is_kept"), [("cell2location", False), ("tuned", True)])
def test_tuned_priors_spare_a_panels_rare_gene(tmp_path, priors, is_kept):
    reference = make_reference(TISSUE, 30)
    counts = reference.X.toarray()
    counts[:, 0] = np.arange(len(counts)) == 0
    ad.AnnData(counts, reference.obs, reference.var).write_h5ad(tmp_path / "reference.h5ad")
    config = {
        "samples": str(runs.write_sheet(tmp_path, [("A", make_section(TISSUE, 10))])),
        "reference": {"path": str(tmp_path / "reference.h5ad"), "method": "means"},
        "mapping": {"cells_per_spot": 8, "priors": priors},
    }
    (genes,) = runs.plan_config(tmp_path, config).selection.genes.values()
    assert ("GENE0" in genes) == is_kept

"""Users' columns that are named like ours."""

import anndata as ad
import pandas as pd
import pytest

from benchmarks import runs, scenarios
from spotatlas.cli.simulate import make_section, make_tissue
from spotatlas.config.reserved import ATLAS_COLUMNS, REFUSED_IN_SHEET, SUMMARY_COLUMNS
from spotatlas.config.sheet import OWN_COLUMNS
from spotatlas.core.errors import UserError

TISSUE = make_tissue(60, 2)
RESERVED = sorted({*ATLAS_COLUMNS, *SUMMARY_COLUMNS} - {*OWN_COLUMNS, *REFUSED_IN_SHEET})
AWKWARD = ["sample", "index", "_index", "row", "total", "x", "a/b", "a_b", "Type 01", "{wild}"]


def sections():
    return {name: make_section(TISSUE, 4, seed=seed) for seed, name in enumerate("AB")}


def test_any_name_in_the_sheet_reaches_the_atlas_and_the_summary_with_its_values(tmp_path):
    columns = {name: [f"first {name}", f"second {name}"] for name in RESERVED + AWKWARD}
    results = runs.finish(scenarios.untrained(tmp_path, TISSUE, sections(), columns=columns))

    obs, summary = ad.read_h5ad(results / "atlas.h5ad").obs, pd.read_csv(results / "tables/section_summary.csv")
    for table in (obs, summary):
        assert {values[0] for values in columns.values()} <= set(table.iloc[0])
    assert obs["sheet_nuclei"].iloc[0] == "first nuclei"
    assert obs["detection"].dtype == "float32"


def test_a_sections_own_columns_are_kept_beside_ours(tmp_path):
    given = sections()
    for section in given.values():
        section.obs = section.obs.assign(detection=-1, mapped_counts=-2)
    obs = ad.read_h5ad(scenarios.untrained(tmp_path, TISSUE, given) / "results/atlas.h5ad").obs
    assert obs[["original_detection", "original_mapped_counts"]].iloc[0].tolist() == [-1, -2]
    assert (obs["detection"] > 0).all()


def test_a_name_that_has_no_free_place_is_refused_before_training(tmp_path):
    with pytest.raises(UserError, match="yours would become 'sheet_nuclei', which you have too"):
        scenarios.untrained(tmp_path, TISSUE, sections(), columns={"nuclei": [1, 2], "sheet_nuclei": [3, 4]})

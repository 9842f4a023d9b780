import json

import anndata as ad
import numpy as np
import pandas as pd
import pytest

from spotatlas.exports.plain_tables import export_tables
from tests.api.study import SECTIONS, finished
from tests.project import ROOT

NAMES = ["007", "NA", "Hôpital, 2", "left/right"]
INTERVALS = {
    "proportions_low": "proportions_low",
    "proportions_high": "proportions_high",
    "presence": "presence",
    "abundance_mean": "means_cell_abundance_w_sf",
    "abundance_q05": "q05_cell_abundance_w_sf",
    "abundance_q95": "q95_cell_abundance_w_sf",
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    sections = {name: section.copy() for name, section in zip(NAMES, SECTIONS.values(), strict=True)}
    sections["007"].obs = sections["007"].obs.assign(pathologist=["stroma", "=1+1"] * 18, x=1, cell_id=123456789012)
    return finished(tmp_path_factory.mktemp("tables"), sections, **{"dose mg/kg": ["01", "02", "03", "04"]})


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_the_table_of_spots_has_their_place_depth_and_descriptions(results):
    spots, atlas = read(results / "tables/spots.csv"), ad.read_h5ad(results / "atlas.h5ad")
    assert spots.columns[:4].tolist() == ["section", "barcode", "x", "y"]
    pd.testing.assert_frame_equal(spots.iloc[:, :2], read(results / "tables/proportions.csv").iloc[:, :2])
    given = np.vstack([section.obsm["spatial"] for section in SECTIONS.values()])
    np.testing.assert_array_equal(spots[["x", "y"]].astype(float), given)
    np.testing.assert_array_equal(spots["mapped_counts"].astype(int), atlas.obs["mapped_counts"])
    assert spots["dose mg/kg"].tolist() == np.repeat(["01", "02", "03", "04"], 36).tolist()
    assert spots["pathologist"].tolist() == ["stroma", "'=1+1"] * 18 + [""] * 108
    assert spots.loc[0, ["original_x", "cell_id"]].tolist() == ["1", "123456789012"]


def test_each_interval_table_has_the_rows_and_columns_of_the_proportions(results):
    atlas, proportions = ad.read_h5ad(results / "atlas.h5ad"), read(results / "tables/proportions.csv")
    tables = {path.stem: read(path) for path in (results / "tables/intervals").iterdir()}
    assert set(tables) == {name for name, key in INTERVALS.items() if key in atlas.obsm}
    for name, table in tables.items():
        assert table.columns.equals(proportions.columns)
        pd.testing.assert_frame_equal(table.iloc[:, :2], proportions.iloc[:, :2])
        np.testing.assert_allclose(table.iloc[:, 2:].astype(float), atlas.obsm[INTERVALS[name]], rtol=1e-6)


def test_the_table_of_sections_holds_the_checks_measures(results):
    table, measured = read(results / "tables/section_qc.csv"), json.loads((results / "qc.json").read_text())["sections"]
    assert table["section"].tolist() == NAMES
    np.testing.assert_allclose(table["background"].astype(float), [row["background"] for row in measured])


def test_an_atlas_of_the_first_release_gives_the_intervals_that_it_has(results, tmp_path):
    outputs = {name: tmp_path / name for name in ("spots", "intervals", "section_qc")}
    export_tables(atlas=ROOT / "tests/fixtures/format_1/atlas.h5ad", qc=results / "qc.json", **outputs)
    written = sorted(path.stem for path in outputs["intervals"].iterdir())
    assert written == ["abundance_mean", "abundance_q05", "abundance_q95"]

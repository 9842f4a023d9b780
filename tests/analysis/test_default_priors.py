"""A real fit under the default priors, in two chunks and with counted nuclei, from its files to the report.

The reference lacks a type, of which the treated have ten times as much. They also have a third of the depth. Nothing
else differs.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks import runs
from benchmarks.calibration import UNKNOWN_STUDY
from spotatlas.analysis.spots import Spots
from spotatlas.atlas.reader import AtlasFile

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("default_priors")]
STUDY = replace(UNKNOWN_STUDY, treated_depth=1 / 3, rarest=0.3, type_folds=(1, 1, 1, 1, 1, 10))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, sections = tmp_path_factory.mktemp("default"), STUDY.sections()
    for section in sections.values():
        section.obs["nuclei"] = section.obsm["truth"].sum(axis=1).round()
    sheet = runs.write_sheet(folder, sections.items(), **STUDY.sheet[["donor", "condition"]].to_dict("list"))
    config = {"analysis": {"compare": "condition", "donor": "donor"}, "nuclei": {"column": "nuclei"}}
    runs.plan(folder, sheet, STUDY.reference, chunking={"max_spots": 1200}, **config)
    return runs.finish(runs.fit(folder))


def test_the_unknown_population_is_all_that_differs(results):
    table = pd.read_csv(results / "tables/comparisons.csv")
    (found,) = table.query("p_adjusted < 0.05").itertuples()
    assert (found.cell_type, found.kind) == ("unknown_1", "unknown")
    assert found.proportion_condition > 2 * found.proportion_control
    assert "at equal depth" in found.note


def test_its_genes_are_credited_to_no_type(results):
    genes = pd.read_csv(results / "tables/differential_expression.csv")
    assert len(genes) > 100
    assert genes["p_adjusted"].min() > 0.05


def test_spots_that_are_solved_again_keep_their_shares_and_an_empty_one_has_none(results):
    atlas, planned = AtlasFile(results / "atlas.h5ad"), runs.load(results.parent)
    spots = Spots.read(atlas, planned.store, planned.selection, {})
    again, own = np.hstack(spots.thinner.shares("S9", 1, np.arange(196))), spots.shares[atlas.rows("S9")]
    assert pd.DataFrame(again).corrwith(pd.DataFrame(own)).min() > 0.95
    assert again.mean(axis=0) == pytest.approx(own.mean(axis=0), abs=0.03)
    assert np.isnan(spots.thinner.shares("S9", 0, np.arange(3))[0]).all()


def test_the_page_has_the_seams_and_the_methods_of_these_priors(results):
    assert 'id="seams"' in (results / "report.html").read_text()
    methods = (results / "methods.txt").read_text()
    for words in ("in 2 chunks", "held 1 population", "total after the fit", "again by maximum likelihood"):
        assert words in methods
    assert "informed the fit" not in methods

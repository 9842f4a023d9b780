import numpy as np
import pandas as pd
import pytest

from benchmarks import runs
from spotatlas.cli.simulate import make_section, make_tissue
from spotatlas.config import Pilot
from spotatlas.engine.fit import Fit
from spotatlas.engine.interface import Hardware
from spotatlas.fitting.pilot.pilot_page import render
from spotatlas.fitting.pilot.trials import Trials

pytestmark = pytest.mark.slow
TISSUE = make_tissue(200, 3)


def run_pilot(folder, signatures, pilot, **mapping):
    samples = runs.write_sheet(folder, [("A", make_section(TISSUE, 60, counts_per_spot=20_000))])
    return Trials(runs.plan(folder, samples, signatures, mapping=mapping), pilot, [], Hardware("cpu"), folder).run()


def test_the_stock_engine_joins_the_pilot_on_request(tmp_path):
    pilot = run_pilot(tmp_path, TISSUE.signatures, Pilot(stock=True), priors="cell2location", max_steps=10)

    choices = pilot["assays"][0]["choices"]
    assert list(choices) == ["prior", "cells", "seed", "engine"]
    assert all(0 < choice["cells_moved"] < 1 for choice in choices.values())
    assert [Fit.load(file).record.engine for file in tmp_path.glob("fit-*.npz")].count("cell2location") == 1
    assert f"<strong>The engine</strong> moves {choices['engine']['cells_moved']:.1%} of the cells" in render(pilot)


def test_two_halves_of_the_genes_disagree_more_where_the_reference_is_far_from_the_tissue(tmp_path):
    errors = np.random.default_rng(0).lognormal(0, 1, TISSUE.signatures.shape)
    tables = {"close": TISSUE.signatures, "far": TISSUE.signatures * errors}
    pilots = {name: run_pilot(tmp_path / name, table, Pilot(), priors="tuned") for name, table in tables.items()}

    moved = pd.DataFrame(
        {name: pd.DataFrame(each["assays"][0]["choices"]).loc["cells_moved"] for name, each in pilots.items()}
    )

    print(moved)
    assert list(moved.index) == ["prior", "genes", "model", "seed"]
    assert moved.loc["genes", "far"] > 1.5 * moved.loc["genes", "close"]
    assert "The choice of genes matters here" in render(pilots["far"])

import pytest

from benchmarks import runs
from spotatlas.cli.simulate import make_section, make_tissue
from spotatlas.config import Pilot
from spotatlas.engine.interface import Hardware
from spotatlas.fitting.checkpoints import train
from spotatlas.fitting.pilot.pilot_page import render
from spotatlas.fitting.pilot.trials import run_pilot


@pytest.mark.slow
def test_the_stock_engine_joins_the_pilot_on_request(tmp_path):
    tissue = make_tissue(200, 3)
    samples = runs.write_sheet(tmp_path, [("A", make_section(tissue, 60))])
    run = runs.plan(tmp_path, samples, tissue.signatures, mapping={"priors": "cell2location", "max_steps": 10})
    fitted = []

    def fit(problem, engine):
        fitted.append(train(problem, engine, Hardware("cpu"), tmp_path))
        return fitted[-1]

    pilot = run_pilot(run, Pilot(stock=True), fit)

    assert [each.record.engine for each in fitted] == ["fused"] * 4 + ["cell2location"]
    moved = pilot["assays"][0]["choices"]["engine"]["cells_moved"]
    assert 0 < moved < 1
    assert f"<strong>The engine</strong> moves {moved:.1%} of the cells" in render(pilot)

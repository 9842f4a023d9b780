"""Fits that read samples of the counts against fits that read them all, on the public data that is large enough."""

import argparse
import tempfile
from pathlib import Path
from unittest.mock import patch

from benchmarks import runs, scenarios
from benchmarks.exact_loss import exact_loss
from benchmarks.harness import CORES, WORK
from benchmarks.measures import correlation, proportions
from spotatlas.engine import fused
from spotatlas.engine.interface import Hardware
from spotatlas.engine.kernels.sampling import Sampling

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--sets", nargs="+", choices=scenarios.CELLS_PER_SPOT, default=list(scenarios.CELLS_PER_SPOT))
options = parser.parse_args()

for name in options.sets:
    problem = runs.load(scenarios.public(WORK / "passes" / name, name, priors="cell2location")).chunk_problem("1", {})
    with tempfile.TemporaryDirectory() as folder:
        few = fused.fit(problem, Hardware("cpu", CORES), Path(folder, "few.pt"))
        if few.record.passes == few.record.steps:
            print(f"{name}: too small for samples to save time", flush=True)
            continue
        with patch.object(Sampling, "saves_time", False):
            every = fused.fit(problem, Hardware("cpu", CORES), Path(folder, "every.pt"))
    ours, theirs = (exact_loss(problem, fit.sites, n_draws=20) for fit in (few, every))
    r = correlation(*(proportions(fit.sites["w_sf"].mean()) for fit in (few, every)))
    print(
        f"{name}, {sum(map(len, problem.sections)):,} spots x {len(problem.signatures):,} genes: "
        f"{few.record.passes} passes in {few.record.steps} steps and {few.record.seconds:.0f} s, against "
        f"{every.record.passes} in {every.record.seconds:.0f} s. Exact loss {ours / theirs - 1:+.3%}, r {r:.4f}",
        flush=True,
    )

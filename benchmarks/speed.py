"""spotatlas beside cell2location and two other methods, on sections of 4,000 spots x 12,000 genes x 30 types."""

import argparse
import subprocess
import sys
from pathlib import Path

import pandas as pd

from benchmarks import stock_step
from benchmarks.datasets import hard_sections, read_truth
from benchmarks.harness import CORES, WORK, Project, Usage, measure
from benchmarks.measures import correlation, proportions
from spotatlas.config.fitting import STOCK_STEPS

SPOTS, GENES = 4000, 12_000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", default="cpu")
parser.add_argument("--sections", type=int, nargs="*", default=[1, 25])
parser.add_argument("--priors", nargs="+", default=["cell2location", "tuned"])
parser.add_argument("--peers", metavar="PYTHON", help="of an environment with rctd-py and flashdeconv")
options = parser.parse_args()
one = hard_sections(1)
print(f"{options.device}, {CORES} cores", flush=True)


def described(usage: Usage, found: pd.DataFrame, truth: pd.DataFrame) -> str:
    r = correlation(proportions(found[truth.columns]), proportions(truth.loc[found.index]))
    return f"{usage.seconds:.1f} s, {usage.gb:.2f} GB, r with the true proportions {r:.4f}"


if options.sections:
    stock = stock_step.measure("mapping", options.device, one["samples"], one["reference"]["signatures"])
    print(
        f"stock: {stock['seconds']:.3f} s a step x {STOCK_STEPS:,} = {stock['seconds'] * STOCK_STEPS:,.0f} s for one "
        f"section (extrapolated), {stock['peak_bytes'] / SPOTS / GENES:.0f} bytes per spot x gene",
        flush=True,
    )
    # The first fit after an install compiles the kernels, which no later one does.
    Project("speed", one | {"mapping": {"cells_per_spot": 8, "device": options.device, "max_steps": 3}}).run("atlas")

for n_sections in options.sections:
    data = hard_sections(n_sections)
    for priors in options.priors:
        ours = Project("speed", data | {"mapping": {"cells_per_spot": 8, "device": options.device, "priors": priors}})
        usage, record, atlas = ours.measure("atlas"), ours.fit().record, ours.atlas()
        print(
            f"ours, {n_sections * SPOTS:,} spots, {priors} priors, from .h5ad to atlas: "
            f"{described(usage, atlas.obsm['proportions'].set_axis(atlas.obs['barcode']), read_truth(data))}, "
            f"{n_sections * stock['seconds'] * STOCK_STEPS / usage.seconds:,.0f} times faster. "
            f"{record.steps} steps and {record.passes} passes in {record.seconds:.1f} s",
            flush=True,
        )

if options.peers:
    folder, out = Path(one["samples"]).parent, WORK / "accuracy"
    command = [options.peers, Path(__file__).with_name("peers.py"), out, folder, "--methods"]
    subprocess.run(command, check=True, stdout=sys.stderr)  # makes RCTD's tables, which its users download
    for method in ("FlashDeconv", "RCTD"):
        (answer := out / f"{folder.name}-{method}.csv").unlink(missing_ok=True)
        usage = measure([*command, method])
        print(f"{method}: {described(usage, pd.read_csv(answer, index_col=0), read_truth(one))}", flush=True)

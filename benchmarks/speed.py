"""Stock cell2location and spotatlas side by side on 4,000 spots x 12,000 genes x 30 types, and ours on 40,000."""

import argparse
import subprocess
import time
from pathlib import Path

import anndata as ad
import numpy as np

from benchmarks import stock_step
from benchmarks.datasets import hard_section
from benchmarks.harness import CORES, WORK, Project
from benchmarks.measures import correlation, proportions
from spotatlas.config.fitting import STOCK_STEPS

SPOTS, GENES = 4000, 12_000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", default="cpu")
parser.add_argument("--flashdeconv", help="a Python that has FlashDeconv")
options = parser.parse_args()
mapping = {"cells_per_spot": 8, "device": options.device}
small, large = hard_section(SPOTS), hard_section(10 * SPOTS)
files = small["samples"], small["reference"]["signatures"]
truth = proportions(ad.read_h5ad(files[0], backed="r").obsm["truth"])
print(f"{options.device}, {CORES} cores", flush=True)

stock = stock_step.measure("mapping", options.device, *files)
print(
    f"stock: {stock['seconds']:.3f} s a step x {STOCK_STEPS:,} = {stock['seconds'] * STOCK_STEPS:,.0f} s "
    f"(extrapolated), {stock['peak_bytes'] / SPOTS / GENES:.0f} bytes per spot x gene",
    flush=True,
)

ours = Project("speed", small | {"mapping": mapping})
seconds, record = ours.run("atlas"), ours.fit().record
step = record.seconds / record.steps
print(
    f"ours: {step:.4f} s a step x {record.steps}, {seconds:.0f} s from .h5ad to atlas, "
    f"{stock['seconds'] * STOCK_STEPS / seconds:.0f} times faster, "
    f"r with the true proportions {correlation(ours.atlas().obsm['proportions'], truth):.4f}",
    flush=True,
)

tenfold = Project("speed-tenfold", large | {"mapping": mapping | {"max_steps": 30}})
tenfold.run("atlas")
larger = tenfold.fit().record
growth = larger.peak_bytes - record.peak_bytes
print(
    f"ours at ten times the spots: {larger.seconds / larger.steps:.3f} s a step "
    f"({larger.seconds / larger.steps / step:.1f} times), {growth / (9 * SPOTS * GENES):.2f} more bytes "
    "per spot x gene in the training job",
    flush=True,
)

if options.flashdeconv:
    started, answer = time.monotonic(), WORK / "flashdeconv.npy"
    subprocess.run(
        [options.flashdeconv, "-P", Path(__file__).with_name("flashdeconv_fit.py"), *files, answer], check=True
    )
    print(f"FlashDeconv: {time.monotonic() - started:.0f} s, r {correlation(np.load(answer), truth):.4f}")

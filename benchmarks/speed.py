"""spotatlas beside cell2location and FlashDeconv, on sections of 4,000 spots x 12,000 genes x 30 types."""

import argparse

from benchmarks import stock_step
from benchmarks.datasets import hard_sections
from benchmarks.harness import CORES, Project
from benchmarks.races import described, time_peer, warm_up
from spotatlas.config.fitting import STOCK_STEPS

SPOTS, GENES = 4000, 12_000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", default="cpu")
parser.add_argument("--sections", type=int, nargs="+", default=[1, 25])
parser.add_argument("--priors", nargs="+", default=["tuned", "cell2location"])
parser.add_argument("--peers", metavar="PYTHON", help="of an environment with rctd-py and flashdeconv")
parser.add_argument("--methods", nargs="+", default=["FlashDeconv"], help="RCTD takes minutes and 6 GB for a section")
options = parser.parse_args()
one = hard_sections(1)
print(f"{options.device}, {CORES} cores", flush=True)

stock = stock_step.measure("mapping", options.device, one["samples"], one["reference"]["signatures"])
print(
    f"stock: {stock['seconds']:.3f} s a step x {STOCK_STEPS:,} = {stock['seconds'] * STOCK_STEPS:,.0f} s for one "
    f"section (extrapolated), {stock['peak_bytes'] / SPOTS / GENES:.0f} bytes per spot x gene",
    flush=True,
)
for priors in options.priors:
    warm_up(priors=priors, device=options.device)

for n_sections in options.sections:
    data = hard_sections(n_sections)
    print(f"{n_sections * SPOTS:,} spots")
    for priors in options.priors:
        ours = Project("speed", data | {"mapping": {"cells_per_spot": 8, "device": options.device, "priors": priors}})
        usage = ours.measure("atlas")
        print(
            f"  {priors} priors, from .h5ad to atlas: {described(usage, ours.proportions(), data)}, "
            f"{n_sections * stock['seconds'] * STOCK_STEPS / usage.seconds:,.0f} times as fast as stock\n"
            f"    {ours.stages()}",
            flush=True,
        )
    for method in options.methods if options.peers else []:
        print(f"  {method}: {time_peer(options.peers, method, data)}", flush=True)

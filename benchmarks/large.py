"""400,000 HD bins, or many sections of 4,000 spots, to the atlas and on to the report."""

import argparse

from benchmarks import datasets
from benchmarks.harness import Project, Usage
from benchmarks.races import described, time_peer, warm_up

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("case", choices=["hd", "million"])
parser.add_argument("--priors", default="tuned")
parser.add_argument("--bins", type=int, default=400_000)
parser.add_argument("--sections", type=int, default=250)
parser.add_argument("--memory-gb", type=float)
parser.add_argument("--peers", metavar="PYTHON", help="of an environment with flashdeconv, for hd")
options = parser.parse_args()
is_hd = options.case == "hd"

data = datasets.hd_bins(options.bins) if is_hd else datasets.many_sections(options.sections, 4000)
warm_up(priors=options.priors)
mapping = {"cells_per_spot": 1 if is_hd else 8, "priors": options.priors}
project = Project(options.case, data | {"mapping": mapping, "chunking": {"memory_gb": options.memory_gb}})
to_atlas, rest = project.measure("atlas"), project.measure("all")
whole = Usage(to_atlas.seconds + rest.seconds, max(to_atlas.gb, rest.gb))
print((project.folder / "results/plan.txt").read_text(), project.stages(), sep="\n")
print(f"{to_atlas.seconds:.0f} s to the atlas, and {whole.seconds:.0f} s and {whole.gb:.2f} GB to the report")
if is_hd:
    found = project.proportions()
    truth = datasets.read_truth(data).loc[found.index]
    print(
        f"To the atlas: {described(to_atlas, found, data)}. A bin's leading type is right in "
        f"{(found.idxmax(axis=1) == truth.idxmax(axis=1)).mean():.1%}, with a mean share of "
        f"{found.max(axis=1).mean():.2f} where the true one has {truth.max(axis=1).mean():.2f}"
    )
    if options.peers:
        print(f"FlashDeconv: {time_peer(options.peers, 'FlashDeconv', data)}")

"""400,000 HD bins, or a million spots in 250 sections, fitted to the end and through to the report."""

import argparse

from benchmarks import datasets
from benchmarks.harness import Project
from benchmarks.measures import correlation, proportions
from spotatlas.core.files import read_json

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("case", choices=["hd", "million"])
parser.add_argument("--priors", default="tuned")
parser.add_argument("--bins", type=int, default=400_000)
parser.add_argument("--cells-per-bin", type=float, default=1)
parser.add_argument("--memory-gb", type=float)
options = parser.parse_args()
is_hd = options.case == "hd"

data = datasets.hd_bins(options.bins) if is_hd else datasets.many_sections(250, 4000)
mapping = {"cells_per_spot": options.cells_per_bin if is_hd else 8, "priors": options.priors}
project = Project(options.case, data | {"mapping": mapping, "chunking": {"memory_gb": options.memory_gb}})
usage = project.measure("all")
print((project.folder / "results/plan.txt").read_text())
print(project.stages())
for fit in read_json(project.folder / "results/qc.json")["fits"]:
    print({key: fit[key] for key in ("name", "steps", "passes", "converged", "seconds", "peak_bytes")})
print(f"{usage.seconds:.0f} s and {usage.gb:.2f} GB to the report")
if is_hd:
    atlas = project.atlas()
    found, truth = atlas.obsm["proportions"], datasets.read_truth(data).loc[atlas.obs["barcode"]]
    print(
        f"r with the true proportions {correlation(found[truth.columns], proportions(truth)):.3f}; a bin's leading "
        f"type is right in {(found.idxmax(axis=1).to_numpy() == truth.idxmax(axis=1).to_numpy()).mean():.1%}, "
        f"with a mean share of {found.max(axis=1).mean():.2f} where the true one has {truth.max(axis=1).mean():.2f}"
    )

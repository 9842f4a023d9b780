"""200 sections of 2,500 spots x 12,000 genes through to the report, with 10 training steps."""

import argparse

from benchmarks.datasets import many_sections
from benchmarks.harness import Project
from spotatlas.engine.fit import Fit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--memory-gb", type=float, default=9, help="what one training job may use")
options = parser.parse_args()

settings = {
    "mapping": {"cells_per_spot": 8, "priors": "cell2location", "max_steps": 10},
    "chunking": {"memory_gb": options.memory_gb},
}
project = Project("scale", many_sections(200, 2500) | settings)
seconds = project.run("all")
print((project.folder / "results/plan.txt").read_text())
stages, work = project.stages(), project.folder / "results/work"
print(stages)
jobs = stages.loc[stages.index.str.startswith("fit_"), "seconds"].sum()
steps = sum(Fit.load(file).record.seconds for folder in ("globals", "fits") for file in (work / folder).glob("*.npz"))
print(f"{seconds - jobs:.0f} s outside the training jobs, which spend {jobs - steps:.0f} s more on their set-up")
print(f"{seconds:.0f} s in all; report.html has {(project.folder / 'results/report.html').stat().st_size / 1e6:.0f} MB")

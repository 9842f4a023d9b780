"""Calibrate the memory model: measured peaks against the plan's estimates, and the row of plan/costs.py that fits."""

import argparse

import numpy as np
from scipy.optimize import nnls

from benchmarks.datasets import hd_bins, many_sections
from benchmarks.harness import Project
from spotatlas.plan.schema import Plan

# Sections, spots in each, genes and types, chosen so that each term of the model leads somewhere.
SIZES = {
    "direct": [(1, 500, 1000, 10), (4, 5000, 12_000, 30), (1, 500, 15_000, 200), (1, 100_000, 12_000, 30)],
    "fused": [
        (1, 500, 1000, 10),
        (4, 5000, 12_000, 30),
        (2, 30_000, 500, 30),
        (100, 25, 12_000, 10),
        (100, 500, 500, 10),
        (1, 500, 15_000, 200),
        (1, 100_000, 12_000, 30),
    ],
    "cell2location": [(1, 500, 1000, 10), (2, 1000, 6000, 30), (4, 1000, 12_000, 30)],
}
HD_FROM = 100_000  # spots in a section

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", default="cpu")
parser.add_argument("--engine", nargs="+", default=list(SIZES))
options = parser.parse_args()

for engine in options.engine:
    terms, peaks = [], []
    for size in SIZES[engine]:
        mapping = {"cells_per_spot": 8, "device": options.device}
        if engine != "direct":
            mapping |= {"priors": "cell2location", "engine": engine, "max_steps": 15 if engine == "fused" else 3}
        project = Project(
            "memory", (hd_bins(*size[1:]) if size[1] >= HD_FROM else many_sections(*size)) | {"mapping": mapping}
        )
        project.run("results/work/fits/1.npz")
        (chunk,), peak = Plan.load(project.folder / "results/plan.json").chunks, project.fit().record.peak_bytes
        terms.append(chunk.shape.terms(engine))
        peaks.append(peak)
        print(
            f"{engine} {chunk.shape}: {peak / 2**30:.2f} GiB, {peak / chunk.estimated_bytes:.0%} of the estimate",
            flush=True,
        )
    if engine != "fused":
        continue  # the others' memory is nearly all per count, and so few sizes cannot separate the other terms
    shares = np.array(terms) / np.array(peaks)[:, None]
    fitted = nnls(shares / shares.max(axis=0), np.ones(len(peaks)))[0] / shares.max(axis=0)
    row = ", ".join(f"{size:.3g}" for size in fitted / (shares @ fitted).min())
    print(f"The closest row that no peak exceeds: Bytes({row})")

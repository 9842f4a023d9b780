"""The time and memory of every stage that does not train, for 12,000 genes x 30 types.

python -m benchmarks.analysis_scale                                          200 sections of 2,500 spots
python -m benchmarks.analysis_scale --sections 250 --spots 4000              a million spots
python -m benchmarks.analysis_scale --sections 1 --spots 400000 --counts 130   Visium HD, 1% non-zero

The atlas holds a simulation's truth. The sections are repeats and reorderings of five simulated ones. Each stage runs
in a process of its own, with the threads of OMP_NUM_THREADS; its times are without Python's start and imports.
"""

import argparse
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
from anndata import AnnData

from benchmarks import runs
from benchmarks.harness import WORK
from spotatlas.cli.simulate import make_section, make_tissue

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--sections", type=int, default=200)
parser.add_argument("--spots", type=int, default=2500, help="in a section")
parser.add_argument("--counts", type=int, default=1500, help="in a spot")
options = parser.parse_args()

folder, tissue = WORK / "analysis_scale", make_tissue(12_000, 30)
shutil.rmtree(folder, ignore_errors=True)
originals = [
    make_section(tissue, min(options.spots, 4000), seed=seed, counts_per_spot=options.counts)
    for seed in range(min(5, options.sections))
]
truth = {}


def reordered(number: int) -> tuple[str, AnnData]:
    original, spots = originals[number % 5], np.arange(options.spots)
    rows, names = (spots - number) % len(original), [f"b{spot:07d}" for spot in spots]
    copies, places = spots // len(original), original.obsm["spatial"]
    corners = np.column_stack(np.divmod(copies, int((copies[-1] + 1) ** 0.5))) * 1.02 * np.ptp(places, axis=0)
    obsm = {"spatial": places[spots % len(original)] + corners}
    truth[f"S{number}"] = original.obsm["truth"].iloc[rows].set_axis(names)
    return f"S{number}", AnnData(original.X[rows], pd.DataFrame(index=names), original.var, original.uns, obsm=obsm)


# The peak is read from /proc, because a child's rusage starts from its parent's.
JOB = """
import pathlib, re, sys, time
from benchmarks import runs
stage = getattr(runs.stages(pathlib.Path(sys.argv[1])), sys.argv[2])
wall, cpu = time.monotonic(), time.process_time()
stage()
wall, cpu = time.monotonic() - wall, time.process_time() - cpu
peak = int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
print(f"{sys.argv[2]}: {wall:.0f} s, {cpu:.0f} s of CPU, {peak / 2**20:.2f} GiB")
"""

donors = np.arange(options.sections) // 2
sheet = runs.write_sheet(folder, map(reordered, range(options.sections)), donor=donors, condition=donors % 2)
analysis = {"compare": "condition", "donor": "donor"} if options.sections > 1 else {}
runs.plan(
    folder, sheet, tissue.signatures, mapping={"priors": "cell2location"}, chunking={"memory_gb": 9}, analysis=analysis
)
runs.fill_in(folder, truth, pd.Series(tissue.platform, tissue.signatures.index))
for stage in ("plan", "merge", "examine", "analyse", "export_tables", "report"):  # `plan` includes the ingest
    subprocess.run([sys.executable, "-c", JOB, folder, stage], check=True)

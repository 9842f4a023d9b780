"""The analysis's time and memory beside the merge's, for 200 sections of 2,500 spots x 12,000 genes x 30 types.

The atlas holds a simulation's truth, so nothing trains. The sections are reorderings of five simulated ones.
"""

import argparse
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
from anndata import AnnData

from benchmarks import runs
from benchmarks.harness import WORK
from spotatlas.cli.simulate import make_section, make_tissue

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--sections", type=int, default=200)
n_sections = parser.parse_args().sections

folder, tissue = WORK / "analysis_scale", make_tissue(12_000, 30)
shutil.rmtree(folder, ignore_errors=True)
originals = [make_section(tissue, 2500, seed=seed, counts_per_spot=1500) for seed in range(5)]
truth = {}


def reordered(number: int) -> tuple[str, AnnData]:
    original = originals[number % 5]
    section = original[np.roll(np.arange(len(original)), number)].copy()
    section.obs_names, section.obsm["spatial"] = original.obs_names, original.obsm["spatial"]
    truth[f"S{number}"] = section.obsm["truth"]
    return f"S{number}", section


donors = np.arange(n_sections) // 2
sheet = runs.write_sheet(folder, map(reordered, range(n_sections)), donor=donors, condition=donors % 2)
runs.plan(folder, sheet, tissue.signatures, chunking={"memory_gb": 9})
runs.fill_in(folder, truth, pd.Series(tissue.platform, tissue.signatures.index))

# The peak is read from /proc, because a child's rusage starts from its parent's.
JOB = """
import pathlib, re, sys, time
from benchmarks import runs
getattr(runs.stages(pathlib.Path(sys.argv[1])), sys.argv[2])()
peak = int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
print(f"{time.process_time():.0f} s of CPU, {peak / 2**20:.2f} GiB", end="")
"""
for stage in ("merge", "analyse"):
    started = time.monotonic()
    used = subprocess.check_output([sys.executable, "-c", JOB, folder, stage], text=True)
    print(f"{stage}: {time.monotonic() - started:.0f} s, {used}", flush=True)

"""The analysis's time and memory beside the merge's, for 200 sections of 2,500 spots x 12,000 genes x 30 types.

The atlas holds a simulation's truth, so nothing trains. Five different sections are each listed many times.
"""

import argparse
import shutil
import subprocess
import sys
import time

import pandas as pd

from benchmarks import runs
from benchmarks.harness import WORK
from spotatlas.cli.simulate import make_section, make_tissue

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--sections", type=int, default=200)
n_sections = parser.parse_args().sections

folder, tissue = WORK / "analysis_scale", make_tissue(12_000, 30)
shutil.rmtree(folder, ignore_errors=True)
folder.mkdir(parents=True)
truths = []
for seed in range(5):
    section = make_section(tissue, 2500, seed=seed, counts_per_spot=1500)
    runs.write_section(section, folder / f"{seed}.h5ad")
    truths.append(section.obsm["truth"])

numbers = pd.RangeIndex(n_sections)
sheet = pd.DataFrame({"section": [f"S{number}" for number in numbers], "donor": numbers // 2})
sheet = sheet.assign(condition=sheet["donor"] % 2, path=[folder / f"{number % 5}.h5ad" for number in numbers])
sheet.to_csv(folder / "samples.tsv", sep="\t", index=False)
runs.plan(folder, folder / "samples.tsv", tissue.signatures, chunking={"memory_gb": 9})
truth = {name: truths[number % 5] for number, name in enumerate(sheet["section"])}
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

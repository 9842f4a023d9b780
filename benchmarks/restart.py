"""Kill a fit of cell2location's model with SIGKILL at 70% of its time, and measure the restart from its checkpoint."""

import os
import signal
import subprocess
import time

import numpy as np

from benchmarks.datasets import hard_sections
from benchmarks.harness import Project

config = hard_sections(1, 2000, 4000, 15) | {"mapping": {"cells_per_spot": 8, "priors": "cell2location"}}
whole, killed = Project("whole", config), Project("killed", config)
seconds = whole.run("atlas")

process = subprocess.Popen(
    killed.command("atlas"), cwd=killed.folder, stderr=subprocess.DEVNULL, start_new_session=True
)
time.sleep(0.7 * seconds)
os.killpg(process.pid, signal.SIGKILL)
process.wait()
restart = killed.run("atlas")

difference = np.abs(killed.atlas().obsm["cells"] - whole.atlas().obsm["cells"]).max(axis=None)
print(
    f"whole run {seconds:.0f} s, restart {restart:.0f} s ({restart / seconds:.0%}), largest difference {difference:g}"
)

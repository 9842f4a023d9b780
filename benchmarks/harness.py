"""Run the real workflow in a project under build/, and read its jobs' time and memory."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import anndata as ad
import pandas as pd
import yaml

from spotatlas.cli.scaffold import init_project
from spotatlas.engine.fit import Fit

WORK = Path(os.environ.get("BENCH_DIR", "build/bench")).resolve()
CORES = int(os.environ.get("BENCH_CORES", len(os.sched_getaffinity(0))))


class Project:
    def __init__(self, name: str, config: dict[str, Any]) -> None:
        self.folder = WORK / "runs" / name
        shutil.rmtree(self.folder, ignore_errors=True)
        init_project(self.folder)
        (self.folder / "config/config.yaml").write_text(yaml.safe_dump(config))

    def command(self, *arguments: str) -> list[str]:
        return [sys.executable, "-m", "snakemake", *arguments, "--cores", str(CORES)]

    def run(self, *arguments: str) -> float:
        """Seconds from the command to its end."""
        started = time.monotonic()
        done = subprocess.run(self.command(*arguments), cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return time.monotonic() - started

    def stages(self) -> pd.DataFrame:
        """Snakemake's measurements, in the order in which the jobs ended. It samples the memory, so may miss a peak."""
        logs = self.folder / "logs"
        files = sorted(logs.rglob("*.tsv"), key=lambda path: path.stat().st_mtime)
        rows = {str(path.relative_to(logs).with_suffix("")): pd.read_csv(path, sep="\t").iloc[0] for path in files}
        table = pd.DataFrame.from_dict(rows, orient="index")
        return pd.DataFrame({"seconds": table["s"], "GiB": table["max_rss"] / 1024}, dtype=float)

    def fit(self) -> Fit:
        return Fit.load(self.folder / "results/work/fits/1.npz")

    def atlas(self) -> ad.AnnData:
        return ad.read_h5ad(self.folder / "results/atlas.h5ad")

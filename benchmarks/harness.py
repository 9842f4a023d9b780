"""Run the real workflow in a project under build/, and read its jobs' time and memory."""

import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import anndata as ad
import pandas as pd
import psutil
import yaml

from spotatlas.atlas.reader import AtlasFile
from spotatlas.cli.scaffold import init_project
from spotatlas.engine.fit import Fit

WORK = Path(os.environ.get("BENCH_DIR", "build/bench")).resolve()
CORES = int(os.environ.get("BENCH_CORES", len(os.sched_getaffinity(0))))


class Usage(NamedTuple):
    seconds: float
    gb: float  # the most that all its processes held at once, looked at twice a second


def _memory(process: psutil.Process) -> int:
    """A page that forked jobs share counts once. A job that has ended holds none."""
    try:
        rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return 1024 * sum(int(size) for size in re.findall(r"^Pss: +(\d+)", rollup, re.MULTILINE))


def measure(command: Sequence[str | Path], folder: Path | None = None) -> Usage:
    started, peak = time.monotonic(), 0
    with tempfile.TemporaryFile("w+") as said:
        process = psutil.Popen(command, cwd=folder, stdout=said, stderr=said)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(_memory(each) for each in [process, *process.children(recursive=True)]))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.5)
        if process.returncode:
            said.seek(0)
            sys.exit(said.read())
    return Usage(time.monotonic() - started, peak / 1e9)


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
        return self.measure(*arguments).seconds

    def measure(self, *arguments: str) -> Usage:
        return measure(self.command(*arguments), self.folder)

    def stages(self) -> str:
        """Each job's seconds, in the order in which they ended."""
        logs = self.folder / "logs"
        files = sorted(logs.rglob("*.tsv"), key=lambda path: path.stat().st_mtime)
        seconds = {path.relative_to(logs).with_suffix(""): pd.read_csv(path, sep="\t")["s"][0] for path in files}
        return ", ".join(f"{job} {own:.1f} s" for job, own in seconds.items())

    def proportions(self) -> pd.DataFrame:
        """By barcode."""
        atlas = AtlasFile(self.folder / "results/atlas.h5ad")
        return atlas.table("proportions").set_axis(atlas.obs["barcode"])

    def fit(self) -> Fit:
        return Fit.load(self.folder / "results/work/fits/1.npz")

    def atlas(self) -> ad.AnnData:
        return ad.read_h5ad(self.folder / "results/atlas.h5ad")

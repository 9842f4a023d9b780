"""Take a large simulated atlas from the merge to the report, and time the page in Chromium. Nothing trains.

python -m benchmarks.report_size FOLDER [--sections 200 --spots 2500 --types 30 --genes 12000]

The targets: a page under 75 MB that is usable within 5 seconds, and no step above 4 GB.
"""

import argparse
import multiprocessing
import re
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

from benchmarks import runs
from spotatlas.cli.simulate import make_section, make_tissue

_DISTINCT_SECTIONS = 4  # simulating them all would take longer than everything that is measured


def prepare(folder: Path, n_sections: int, n_spots: int, n_types: int, n_genes: int) -> None:
    tissue, rng = make_tissue(n_genes, n_types), np.random.default_rng(0)
    sections = [make_section(tissue, n_spots, seed=i, counts_per_spot=n_genes / 8) for i in range(_DISTINCT_SECTIONS)]
    for section in sections:  # as large as Space Ranger's image, and as hard to compress as histology
        library = section.uns["spatial"]["section"]
        smooth = library["images"]["lowres"].repeat(2, axis=0).repeat(2, axis=1)
        library["images"]["lowres"] = (smooth + rng.normal(0, 20, (*smooth.shape[:2], 1))).clip(0, 255).astype(np.uint8)
        library["scalefactors"]["tissue_lowres_scalef"] *= 2
    copies = {f"S{i}": sections[i % _DISTINCT_SECTIONS] for i in range(n_sections)}
    samples = runs.write_sheet(folder, copies.items(), condition=rng.choice(["a", "b"], n_sections))
    runs.plan(folder, samples, tissue.signatures)
    truth = {name: section.obsm["truth"] for name, section in copies.items()}
    runs.fill_in(folder, truth, pd.Series(tissue.platform, tissue.signatures.index))


def examine(folder: Path) -> None:
    runs.judge(folder)


def analyse(folder: Path) -> None:
    runs.stages(folder).analyse()


def report(folder: Path) -> None:
    runs.stages(folder).report()


def measure(step: Callable[[Path], None], folder: Path) -> str:
    start = time.process_time()
    step(folder)
    # Not getrusage, whose peak a new process inherits from its parent.
    peak_kib = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return f"{step.__name__}: {time.process_time() - start:.0f} s of CPU, {peak_kib * 1024 / 1e9:.2f} GB"


def time_page(path: Path) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector("#map[data-shows]")
        drawn = time.perf_counter()
        page.select_option("#section", label="S1")
        page.wait_for_selector("#map[data-shows^='S1:']")
        switched = time.perf_counter()
    size = path.stat().st_size / 1e6
    print(f"page: {size:.1f} MB, first map after {drawn - start:.1f} s, another after {switched - drawn:.2f} s more")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for name, default in {"sections": 200, "spots": 2500, "types": 30, "genes": 12000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    folder = given.folder.resolve()
    if not (folder / "results/atlas.h5ad").exists():
        prepare(folder, given.sections, given.spots, given.types, given.genes)
    for step in (examine, analyse, report):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(process.submit(measure, step, folder).result(), flush=True)
    time_page(folder / "results/report.html")


if __name__ == "__main__":
    main()

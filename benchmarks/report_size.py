"""Write the report of a large simulated atlas, and time the page in Chromium. Nothing trains.

python -m benchmarks.report_size sections FOLDER    200 sections of 2,500 spots, with images
python -m benchmarks.report_size hd FOLDER          one section of 400,000 bins

A second run in the same folder keeps the atlas. The targets: under 30 MB, the first screen in 3 s, another map in
0.2 s, smooth panning, and every bin drawn when zoomed in.
"""

import argparse
import logging
import multiprocessing
import re
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from io import BytesIO
from pathlib import Path

import numpy as np
import PIL.Image
from anndata import AnnData
from matplotlib import colormaps
from playwright.sync_api import CDPSession, Page, sync_playwright

from benchmarks import runs, scenarios
from spotatlas.atlas.reader import AtlasFile
from spotatlas.cli.simulate import Tissue, make_section, make_tissue
from spotatlas.core.files import read_json, write_json
from spotatlas.report.frames import frame_of

_TYPES = 30
_GENES = 400  # the page holds only the markers, so more would cost time and change nothing
_SECTIONS, _SPOTS, _BINS = 200, 2500, 400_000
_DISTINCT_SECTIONS = 8  # each is packed by itself, so copies are no smaller
_VISIUM_BARCODES = 4992

_CHANGE = """async ([id, value]) => {
  const start = performance.now();
  Object.assign(document.getElementById(id), { value }).dispatchEvent(new Event("change"));
  do await new Promise(requestAnimationFrame); while (document.querySelector("[aria-busy=true]"));
  await new Promise(setTimeout); // the frame is painted
  return (performance.now() - start) / 1000;
}"""
_PAN = """async (frames) => {
  const [canvas, times] = [document.querySelector("#first-map canvas"), []];
  for (let frame = 0; frame <= frames; frame++) {
    canvas.dispatchEvent(new KeyboardEvent("keydown", { key: frame % 2 ? "ArrowLeft" : "ArrowRight" }));
    await new Promise(requestAnimationFrame);
    times.push(performance.now());
  }
  return times;
}"""


def visium_sections(tissue: Tissue) -> dict[str, AnnData]:
    rng = np.random.default_rng(0)
    barcodes = ["".join(bases) + "-1" for bases in rng.choice(list("ACGT"), (_VISIUM_BARCODES, 16))]
    sections = [make_section(tissue, _SPOTS, seed=i, counts_per_spot=_GENES / 2) for i in range(_DISTINCT_SECTIONS)]
    for section in sections:
        section.obs_names = rng.choice(barcodes, _SPOTS, replace=False)
        # As large as Space Ranger's image, and as hard to compress as histology.
        library = section.uns["spatial"]["section"]
        smooth = library["images"]["lowres"].repeat(2, axis=0).repeat(2, axis=1)
        library["images"]["lowres"] = (smooth + rng.normal(0, 20, (*smooth.shape[:2], 1))).clip(0, 255).astype(np.uint8)
        library["scalefactors"]["tissue_lowres_scalef"] *= 2
    return {f"S{i}": sections[i % _DISTINCT_SECTIONS] for i in range(_SECTIONS)}


def prepare(kind: str, folder: Path) -> None:
    tissue = make_tissue(_GENES, _TYPES)
    sections = visium_sections(tissue) if kind == "sections" else {"HD": scenarios.hd_section(tissue, _BINS)}
    if not (folder / "results/qc.json").exists():
        runs.stages(scenarios.untrained(folder, tissue, sections)).examine()
    borrow_answers(tissue, folder)


def borrow_answers(tissue: Tissue, folder: Path) -> None:
    """Analysing so many spots would take far longer than all else, so the statistics are those of a small study."""
    sections = {f"S{i}": make_section(tissue, 150, seed=i) for i in range(6)}
    study = {"columns": {"condition": [*"aaabbb"]}, "analysis": {"compare": "condition", "donor": "section"}}
    small = runs.stages(scenarios.untrained(folder / "small", tissue, sections, **study))
    small.analyse()
    answers = read_json(small.results / "work/answers.json")
    dominant = AtlasFile(folder / "results/atlas.h5ad").values("proportions").argmax(axis=1)
    with np.load(small.results / "work/spot_answers.npz") as borrowed:
        maps = {name: 1 + np.unique(dominant, return_inverse=True)[1] % own.max() for name, own in borrowed.items()}
    np.savez(folder / "results/work/spot_answers.npz", **maps)
    write_json(folder / "results/work/answers.json", answers)


def write_report(folder: Path) -> str:
    start = time.process_time()
    runs.stages(folder).report()
    # Not getrusage, whose peak a new process inherits from its parent.
    peak_kib = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    size = (folder / "results/report.html").stat().st_size / 1e6
    return f"{size:.1f} MB, written in {time.process_time() - start:.0f} s of CPU and {peak_kib * 1024 / 1e9:.2f} GB"


def page_cpu(meter: CDPSession) -> float:
    """Seconds so far in the page's main thread. Unlike the clock's, they hardly grow on a busy machine."""
    return next(
        each["value"] for each in meter.send("Performance.getMetrics")["metrics"] if each["name"] == "TaskDuration"
    )


def visit(page: Page, view: str) -> None:
    page.evaluate("(view) => { location.hash = view; }", f"{view}&at=maps")
    page.evaluate("() => new Promise(requestAnimationFrame)")
    page.wait_for_selector("#viewer[aria-busy=false]")


def time_changes(page: Page, meter: CDPSession, menu: str, values: list[str]) -> str:
    """The gallery is still being drawn meanwhile, as it is for a quick reader."""
    seconds, cpu = [], []
    for value in values:
        before = page_cpu(meter)
        seconds.append(page.evaluate(_CHANGE, [menu, value]))
        cpu.append(page_cpu(meter) - before)
    return f"another {menu}, at the median of {len(values)}: {np.median(seconds):.2f} s, {np.median(cpu):.2f} s of CPU"


def time_panning(page: Page, meter: CDPSession, zoom: float) -> str:
    visit(page, f"zoom={zoom}_0.5_0.5")
    cpu = page_cpu(meter)
    gaps = np.diff(page.evaluate(_PAN, 30))
    each = 1000 * (page_cpu(meter) - cpu) / len(gaps)
    return f"panning both maps at {zoom}x: {1000 / gaps.mean():.0f} frames a second, {each:.0f} ms of CPU for each"


def count_drawn_bins(page: Page, atlas: AtlasFile, zoom: int = 10) -> str:
    """Zoomed in, does each bin in view have the colour of its own value?"""
    visit(page, f"map=type:{atlas.cell_types[0]}&zoom={zoom}_0.5_0.5")
    canvas = page.locator("#first-map canvas")
    picture = canvas.screenshot(style=".zoom, .scale-bar { display: none; }")
    pixels = np.asarray(PIL.Image.open(BytesIO(picture)).convert("RGB"))
    places = (frame_of(atlas.coordinates).place(atlas.coordinates) - 0.5) * zoom + 0.5
    seen = ((places > 0.02) & (places < 0.98)).all(axis=1)
    x, y = (places[seen] * canvas.bounding_box()["width"]).astype(int).T
    viridis = 255 * colormaps["viridis"](np.arange(256))[:, :3]
    drawn = ((pixels[y, x][:, None] - viridis) ** 2).sum(axis=2).argmin(axis=1) / 255
    top = float(page.inner_text("#first-map .scale > :last-child").split("%")[0]) / 100
    error = np.abs(top * drawn - atlas.values("proportions")[seen, 0].clip(0, top))
    is_right = error < 0.005 + 0.01 * top  # the page rounds to whole percents at worst
    return f"at {zoom}x, {is_right.sum():,} of the {seen.sum():,} bins in view have their own colour"


def time_page(kind: str, results: Path) -> None:
    atlas = AtlasFile(results / "atlas.h5ad")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(300_000)
        page.screenshot()  # the browser itself has started
        meter = page.context.new_cdp_session(page)
        meter.send("Performance.enable", {"timeDomain": "threadTicks"})
        start = time.perf_counter()
        page.goto((results / "report.html").as_uri(), wait_until="commit")
        page.wait_for_selector("#viewer[aria-busy=false]")
        print(f"first screen, with its maps: {time.perf_counter() - start:.1f} s, {page_cpu(meter):.1f} s of CPU")
        page.wait_for_load_state()
        visit(page, "")
        print(time_changes(page, meter, "map", [f"type:{name}" for name in atlas.cell_types[:5]]))
        if kind == "sections":
            print(time_changes(page, meter, "section", list(atlas.sections)[1:6]))
        else:
            print(*(time_panning(page, meter, zoom) for zoom in (1.2, 4, 30)), count_drawn_bins(page, atlas), sep="\n")
        start = time.perf_counter()
        page.press("#first-map canvas", "Enter")
        page.wait_for_selector("#readout .barcode")
        print(f"the first spot that is read in a section: {time.perf_counter() - start:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["sections", "hd"])
    parser.add_argument("folder", type=Path)
    given = parser.parse_args()
    logging.disable(logging.WARNING)  # that sections are copies, and genes few
    folder = given.folder.resolve()
    if not (folder / "results/work/answers.json").exists():
        prepare(given.kind, folder)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        print(process.submit(write_report, folder).result(), flush=True)
    time_page(given.kind, folder / "results")


if __name__ == "__main__":
    main()

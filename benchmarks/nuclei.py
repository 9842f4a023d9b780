"""How well nuclei.from_image counts drawn nuclei, and what a large slide costs. docs/nuclei.md has the figures."""

import argparse
import resource
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import PIL.Image
import pyvips

from benchmarks import runs
from benchmarks.harness import WORK, measure
from benchmarks.measures import DATA
from benchmarks.painted_tissue import paint, photograph
from spotatlas.cli.simulate import make_section, make_tissue
from spotatlas.nuclei.counting import count_section
from spotatlas.nuclei.layout import SPOT_WIDTH, Layout

TILES = DATA / "nuclei_tiles"
TILE_MICRONS = 0.25
DISCS = np.array([(x, y) for x in range(125, 1000, 250) for y in range(125, 1000, 250)], float)


def accuracy(tiles: Path, microns_per_pixel: float) -> dict[str, float]:
    """`tiles` holds JPEGs of 1,000 x 1,000 pixels, and truth_nuclei.csv with each nucleus's `tile`, `x` and `y`."""
    found, true = [], []
    for tile, nuclei in pd.read_csv(tiles / "truth_nuclei.csv").groupby("tile"):
        side = round(1000 * TILE_MICRONS / microns_per_pixel)
        pixels = np.asarray(PIL.Image.open(tiles / f"{tile}.jpg").resize((side, side)))
        microns = 1000 * TILE_MICRONS / side
        layout = Layout(str(tile), np.array([side, side]), DISCS * side / 1000, microns, SPOT_WIDTH, False, [])
        with TemporaryDirectory() as scratch:
            found.append(count_section(pixels, layout, scratch=Path(scratch)).counts)
        distances = np.linalg.norm(nuclei[["x", "y"]].to_numpy() - DISCS[:, None], axis=2) * TILE_MICRONS
        true.append((distances < SPOT_WIDTH / 2).sum(axis=1))
    errors = np.sum(found, axis=1) / np.sum(true, axis=1) - 1
    return {
        "r": np.corrcoef(np.ravel(found), np.ravel(true))[0, 1],
        "median error of a tile's total": np.median(abs(errors)),
        "largest": abs(errors).max(),
        "bias": errors.mean(),
    }


def large_slide(side: int, microns_per_pixel: float) -> None:
    """Painted tissue as a tiled TIFF, with a spot every 100 micrometres all over it. It times the whole plan."""
    folder, rng, tissue = WORK / "nuclei", np.random.default_rng(0), make_tissue(100, 3)
    per_row = int(side * microns_per_pixel / 100)
    section = make_section(tissue, per_row**2, counts_per_spot=500)
    section.obsm["spatial"] = (np.indices((per_row, per_row)).reshape(2, -1).T + 0.5) * 100 / microns_per_pixel
    del section.uns["spatial"]
    image = folder / "slide.tif"
    sheet = runs.write_sheet(folder, [("slide", section)], image_path=image, microns_per_pixel=microns_per_pixel)
    patch = pyvips.Image.new_from_array(photograph(paint(400, rng).stains, rng), interpretation="srgb")
    patch = patch.resize(1 / microns_per_pixel).copy_memory()
    copies = side // patch.width + 1
    patch.replicate(copies, copies).crop(0, 0, side, side).tiffsave(str(image), tile=True, compression="jpeg", Q=85)

    code = (
        "from pathlib import Path; from benchmarks import runs; from spotatlas.cli.simulate import make_tissue; "
        f"runs.plan(Path({str(folder)!r}), {str(sheet)!r}, make_tissue(100, 3).signatures, "
        "nuclei={'from_image': True})"
    )
    usage, children = measure([sys.executable, "-c", code]), resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{side:,} x {side:,} pixels of {microns_per_pixel} micrometres, {per_row**2:,} spots: {usage.seconds:.0f} s, "
        f"{children.ru_utime + children.ru_stime:.0f} s of processor time, {usage.gb:.2f} GB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accuracy", "speed"])
    parser.add_argument("--tiles", type=Path, default=TILES)
    parser.add_argument("--microns-per-pixel", type=float, default=0.5, help="of the large slide")
    arguments = parser.parse_args()
    if arguments.what == "speed":
        large_slide(20_000, arguments.microns_per_pixel)
    else:
        rows = {microns: accuracy(arguments.tiles, microns) for microns in (TILE_MICRONS, 1, 2, 3, 4, 5)}
        print(pd.DataFrame(rows).T.rename_axis("micrometres a pixel").round(3).to_string())

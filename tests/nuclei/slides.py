"""Sections on a plain stain of round nuclei, whose number in each spot is known."""

import numpy as np
import PIL.Image
from scipy.spatial import KDTree

from spotatlas.cli.simulate import make_section, make_tissue

TISSUE = make_tissue(80, 3)
SIDE = 400  # micrometres, which is more than one tile
SPOTS = np.array([(x, y) for y in range(50, SIDE, 100) for x in range(50, SIDE, 100)], float)
_GRID = np.indices((SIDE // 11,) * 2).reshape(2, -1).T * 11 + 7 + np.random.default_rng(0).uniform(-1, 1, (36**2, 2))
_GRID = _GRID[abs(KDTree(SPOTS).query(_GRID)[0] - 27.5) > 1.5]  # none lies on a spot's edge
NUCLEI = _GRID[np.random.default_rng(1).random(len(_GRID)) < 0.1 + _GRID[:, 0] / 600 + _GRID[:, 1] / 2000]
TRUE_COUNTS = KDTree(NUCLEI).query_ball_point(SPOTS, 27.5, return_length=True)


def stain(microns_per_pixel=1.0):
    places = np.indices((SIDE, SIDE))[::-1].transpose(1, 2, 0) + 0.5
    body = (3.8 - KDTree(NUCLEI).query(places, distance_upper_bound=5)[0]).clip(0, 1)[..., None]
    pixels = (1 - body) * [235, 170, 205] + body * [95, 50, 135]
    pixels[:, 92:108] = 245  # a crack in the tissue, between two rows of spots
    pixels += np.random.default_rng(2).normal(0, 2, pixels.shape)
    side = round(SIDE / microns_per_pixel)
    return PIL.Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize((side, side))


def section(microns_per_pixel=1.0, /, *, hires=None, seed=0, **factors):
    """`hires` is the size of a pixel of the image that it holds itself, if it has one."""
    made = make_section(TISSUE, len(SPOTS), seed=seed)
    made.obsm["spatial"] = SPOTS / microns_per_pixel
    images = {"hires": np.asarray(stain(hires))} if hires else {}
    factors |= {"tissue_hires_scalef": microns_per_pixel / hires} if hires else {}
    made.uns["spatial"] = {"section": {"images": images, "scalefactors": factors}}
    return made

"""The square that a section's map covers, the shape of its spots, and their real size."""

import re
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from spotatlas.atlas.spacing import spot_pitch

_MARGIN = 0.03
_STEPS_PER_PITCH, _MOST_STEPS = 32, 2**24
_VISIUM_PITCH = 100  # micrometres
_VISIUM_DIAMETER_PER_PITCH = (0.53, 0.7)  # Space Ranger gives the spot as 55 to 65 micrometres wide
_HD_BARCODE = re.compile(r"s_(\d{3})um_\d+_\d+")


@dataclass(frozen=True)
class Frame:
    """Lengths are in the units of the section's coordinates."""

    corner: np.ndarray
    side: float
    pitch: float
    is_tiled: bool  # its spots are square bins that touch
    microns_per_unit: float | None

    @property
    def steps(self) -> int:
        """The positions that the page can tell apart along one side."""
        return min(round(_STEPS_PER_PITCH * self.side / self.pitch), _MOST_STEPS)

    def place(self, coordinates: np.ndarray) -> np.ndarray:
        """From 0 to 1."""
        return (coordinates - self.corner) / self.side


def frame_of(coordinates: np.ndarray, barcode: str, diameter: float | None, microns_per_pixel: float | None) -> Frame:
    pitch = spot_pitch(coordinates) or diameter or 1
    low, high = coordinates.min(axis=0), coordinates.max(axis=0)
    side = float((high - low).max() * (1 + 2 * _MARGIN) + 2 * pitch)
    if hd := _HD_BARCODE.search(barcode):
        # Where many bins were dropped, the nearest one that is left is further off than a bin is wide.
        pitch = diameter or pitch
        microns_per_pixel = microns_per_pixel or int(hd[1]) / pitch
    elif not microns_per_pixel and diameter and _is_visium(coordinates, pitch, diameter):
        microns_per_pixel = _VISIUM_PITCH / pitch
    return Frame((low + high - side) / 2, side, pitch, bool(hd), microns_per_pixel)


def _is_visium(coordinates: np.ndarray, pitch: float, diameter: float) -> bool:
    """Its spots have six neighbours, where those of older arrays have four."""
    least, most = _VISIUM_DIAMETER_PER_PITCH
    sixth_nearest = KDTree(coordinates).query(coordinates, k=[7])[0]
    return least < diameter / pitch < most and bool(np.mean(sixth_nearest < 1.2 * pitch) > 0.25)

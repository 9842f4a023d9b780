"""The square that a section's map covers, the shape of its spots, and their real size."""

from dataclasses import dataclass

import numpy as np

from spotatlas.atlas.scale import HD_BARCODE, microns_per_unit
from spotatlas.core.places import spot_pitch

_MARGIN = 0.03
_STEPS_PER_PITCH, _MOST_STEPS = 32, 2**24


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


def frame_of(
    coordinates: np.ndarray,
    barcode: str = "",
    diameter: float | None = None,
    microns_per_pixel: float | None = None,
    pitch_um: float | None = None,
) -> Frame:
    """Its arguments are those of `microns_per_unit`."""
    pitch, is_tiled = spot_pitch(coordinates) or diameter or 1, bool(HD_BARCODE.search(barcode))
    low, high = coordinates.min(axis=0), coordinates.max(axis=0)
    side = float((high - low).max() * (1 + 2 * _MARGIN) + 2 * pitch)
    microns = microns_per_unit(coordinates, barcode, diameter, microns_per_pixel, pitch_um)
    # Where many bins were dropped, the nearest one that is left is further off than a bin is wide.
    return Frame((low + high - side) / 2, side, diameter if is_tiled and diameter else pitch, is_tiled, microns)

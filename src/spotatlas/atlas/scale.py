"""The real size of a section's coordinates."""

import re

import numpy as np
from scipy.spatial import KDTree

from spotatlas.core.places import spot_pitch

HD_BARCODE = re.compile(r"s_(\d{3})um_\d+_\d+")
_VISIUM_PITCH = 100  # micrometres
_VISIUM_DIAMETER_PER_PITCH = (0.53, 0.7)  # Space Ranger gives the spot as 55 to 65 micrometres wide


def microns_per_unit(
    coordinates: np.ndarray,
    barcode: str,
    diameter: float | None,
    microns_per_pixel: float | None,
    pitch_um: float | None,
) -> float | None:
    """Find the scale of a section, from its own files if they tell it, and else from `pitch_um`.

    Parameters
    ----------
    coordinates
        Of the section's spots.
    barcode
        Any of its barcodes. Visium HD's give the size of a bin.
    diameter, microns_per_pixel
        As the section's files give them.
    pitch_um
        The distance between neighbouring spots, as the user gave it.

    Returns
    -------
    The micrometres in one unit of the coordinates, or None if nothing tells.
    """
    if microns_per_pixel:
        return microns_per_pixel
    pitch = spot_pitch(coordinates) or diameter or 1
    if hd := HD_BARCODE.search(barcode):
        # Where many bins were dropped, the nearest one that is left is further off than a bin is wide.
        return int(hd[1]) / (diameter or pitch)
    if diameter and _is_visium(coordinates, pitch, diameter):
        return _VISIUM_PITCH / pitch
    return pitch_um / pitch if pitch_um else None


def _is_visium(coordinates: np.ndarray, pitch: float, diameter: float) -> bool:
    """Its spots have six neighbours, where those of older arrays have four."""
    least, most = _VISIUM_DIAMETER_PER_PITCH
    sixth_nearest = KDTree(coordinates).query(coordinates, k=[7])[0]
    return least < diameter / pitch < most and bool(np.mean(sixth_nearest < 1.2 * pitch) > 0.25)

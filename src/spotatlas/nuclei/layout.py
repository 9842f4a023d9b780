"""Where a section's spots lie on its image, and how large they are. Checked before any image is read whole."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from spotatlas.atlas.scale import HD_BARCODE, microns_per_unit
from spotatlas.core.errors import UserError
from spotatlas.core.messages import counted
from spotatlas.core.places import spot_pitch
from spotatlas.nuclei.slide import open_image
from spotatlas.store.records import Image
from spotatlas.store.sections import StoredSection

SPOT_WIDTH = 55  # micrometres, as Visium's
SHARP, COARSEST = 2.5, 5.0  # micrometres a pixel; docs/nuclei.md has the errors on either side of each
OTHER_WAYS = (
    "Give the full-resolution H&E in the sheet's column image_path, or leave that empty and give the section's "
    "cells_per_spot there."
)
_VISIUM_WIDTHS = 50, 70  # Space Ranger gives its spots as up to 65 micrometres wide, which is only for drawing them


@dataclass(frozen=True)
class Layout:
    image_name: str  # for messages
    size: np.ndarray  # the image's width and height
    positions: np.ndarray  # in the image's pixels
    microns_per_pixel: float
    spot_width: float  # in micrometres
    has_square_spots: bool
    warnings: list[str]

    @property
    def is_inside(self) -> np.ndarray:
        return np.logical_and.reduce((self.positions >= 0) & (self.positions < self.size), axis=1)

    @classmethod
    def of(cls, name: str, section: StoredSection, file: Path | None, pitch_um: float | None) -> Self:
        stored = section.image() if file else sharpest_image(section)
        if file:
            image_name, scale, header = f"Section '{name}': {file}", 1.0, open_image(file)
            size = np.array([header.width, header.height])
        elif stored:
            image_name, scale = f"Section '{name}': the image that came with its counts", stored.scale
            size = np.array(stored.pixels.shape[1::-1])
        else:
            raise UserError(f"Section '{name}' has no image for nuclei.from_image to count. {OTHER_WAYS}")

        spots = section.spots()
        positions, barcode = spots[["x", "y"]].to_numpy(float), spots["barcode"].iloc[0]
        microns, width = _scale_and_width(name, section, positions, barcode, pitch_um)
        is_square = bool(HD_BARCODE.search(barcode))
        layout = cls(image_name, size, positions * scale, microns / scale, width, is_square, [])
        layout._check_image()
        if file and stored and not np.allclose(np.divide(stored.pixels.shape[1::-1], stored.scale), size, rtol=0.02):
            layout.warnings.append(
                f"{image_name} is not the size of the image that the section's files were made from, so the spots "
                "may lie elsewhere on it. Give the very image that Space Ranger was given."
            )
        return layout

    def _check_image(self) -> None:
        n_outside, name = int((~self.is_inside).sum()), self.image_name
        if n_outside > 0.1 * len(self.positions):
            raise UserError(
                f"{name} has {self.size[0]:,} x {self.size[1]:,} pixels, and {n_outside:,} of the section's "
                f"{len(self.positions):,} spots lie outside it. Set image_path to the full-resolution image, in whose "
                "pixels the positions are given."
            )
        resolution = f"{name} has {self.microns_per_pixel:.3g} micrometres a pixel"
        if self.microns_per_pixel > COARSEST:
            raise UserError(
                f"{resolution}, which is too coarse to count nuclei: {COARSEST:g} is the most. {OTHER_WAYS}"
            )
        if self.microns_per_pixel > SHARP:
            self.warnings.append(
                f"{resolution}. The section's mean number of nuclei is then usually within 10%, but single spots' "
                "counts are rough. For better ones, give the full-resolution H&E in the sheet's column image_path."
            )
        if n_outside:
            self.warnings.append(f"{name} does not reach {counted(n_outside, 'spot')}, so they have no count.")

    def count(self, spots: np.ndarray, nuclei: np.ndarray) -> np.ndarray:
        """How many of the nuclei lie in each of the spots. Both are in micrometres."""
        if self.has_square_spots and len(spots) > 1:
            # A grid of bins may be turned against the image. A quarter turn changes nothing, hence the fourth power.
            steps = (spots[KDTree(spots).query(spots, k=2)[1][:, 1]] - spots) @ [1, 1j]
            angle = np.angle(np.exp(4j * np.angle(steps)).sum()) / 4
            back = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
            spots, nuclei = spots @ back, nuclei @ back
        norm = np.inf if self.has_square_spots else 2
        return KDTree(nuclei).query_ball_point(spots, self.spot_width / 2, p=norm, return_length=True)


def sharpest_image(section: StoredSection) -> Image | None:
    return section.sharp_image() or section.image()


def _scale_and_width(
    name: str, section: StoredSection, positions: np.ndarray, barcode: str, pitch_um: float | None
) -> tuple[float, float]:
    """The micrometres in a full-resolution pixel, and across a spot."""
    diameter = section.spot_diameter()
    microns = microns_per_unit(positions, barcode, diameter, section.microns_per_pixel(), pitch_um)
    if not (microns := microns or (diameter and SPOT_WIDTH / diameter)):
        raise UserError(
            f"Section '{name}': its files do not say how large a pixel is, which nuclei.from_image must know. Give "
            "that in the sheet's column microns_per_pixel, or set spots.pitch_um."
        )
    if hd := HD_BARCODE.search(barcode):
        return microns, int(hd[1])
    if diameter and not _VISIUM_WIDTHS[0] < diameter * microns < _VISIUM_WIDTHS[1]:
        return microns, diameter * microns
    if (pitch := (spot_pitch(positions) or np.inf) * microns) < SPOT_WIDTH / 2:
        raise UserError(
            f"Section '{name}': its spots lie {pitch:.3g} micrometres apart, so they cannot be {SPOT_WIDTH} wide, as "
            "nuclei.from_image takes them to be. Correct its microns_per_pixel, or give their width in pixels as "
            "spot_diameter_fullres among its scale factors. For beads or single cells, set mapping.cells_per_spot "
            "to 1 and nuclei.from_image to false."
        )
    return microns, SPOT_WIDTH

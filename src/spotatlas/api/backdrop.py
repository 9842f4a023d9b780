"""What lies behind a section's spots, and how large they are on it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from spotatlas.atlas.reader import AtlasFile
from spotatlas.atlas.spacing import spot_pitch
from spotatlas.inputs.sections.images import LONGEST_SIDE, Image

_DIAMETER_PER_PITCH = 0.55  # Visium's


@dataclass(frozen=True)
class Backdrop:
    """Lengths are in the units of the coordinates."""

    coordinates: np.ndarray
    stain: Image | None
    pitch: float
    diameter: float

    @classmethod
    def of(cls, atlas: AtlasFile, section: str) -> Self:
        coordinates, library = atlas.coordinates[atlas.rows(section)], atlas.library(section)
        scales, pixels = library["scalefactors"], library["images"].get("lowres")
        stain = None if pixels is None or library.get("is_blank") else Image(pixels, scales["tissue_lowres_scalef"])
        pitch = spot_pitch(coordinates) or 1
        return cls(coordinates, stain, pitch, scales.get("spot_diameter_fullres", _DIAMETER_PER_PITCH * pitch))

    def library(self) -> dict[str, Any]:
        """An entry for `uns['spatial']`. scanpy and cell2location both fail without an image and a spot size."""
        image = self.stain or self._blank()
        scales = dict.fromkeys(("tissue_hires_scalef", "tissue_lowres_scalef"), image.scale)
        return {
            "images": dict.fromkeys(("hires", "lowres"), image.pixels),
            "scalefactors": scales | {"spot_diameter_fullres": self.diameter},
            "is_blank": self.stain is None,
        }

    def _blank(self) -> Image:
        far_corner = self.coordinates.max(axis=0).clip(0) + self.pitch
        scale = LONGEST_SIDE / float(far_corner.max())
        width, height = np.ceil(far_corner * scale).astype(int)
        return Image(np.full((height, width, 3), 255, np.uint8), scale)

"""What lies behind a section's spots, and how large they are on it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from spotatlas.atlas.reader import AtlasFile
from spotatlas.report.frames import Frame, frame_of
from spotatlas.store.records import LONGEST_SIDE, Image

_DIAMETER_PER_PITCH = 0.55  # Visium's


@dataclass(frozen=True)
class Backdrop:
    """Lengths are in the units of the coordinates."""

    coordinates: np.ndarray
    stain: Image | None
    frame: Frame
    given_diameter: float | None

    @classmethod
    def of(cls, atlas: AtlasFile, section: str) -> Self:
        rows, library = atlas.rows(section), atlas.library(section)
        scales, pixels = library["scalefactors"], library["images"].get("lowres")
        stain = None if pixels is None or library.get("is_blank") else Image(pixels, scales["tissue_lowres_scalef"])
        diameter = None if library.get("is_size_guessed") else scales.get("spot_diameter_fullres")
        coordinates, barcode = atlas.coordinates[rows], atlas.obs["barcode"].iloc[rows.start]
        has_config = "config" in atlas.keys("uns/spotatlas")  # what `read_section` returns has none
        pitch_um = atlas.read("uns/spotatlas/config/spots").get("pitch_um") if has_config else None
        return cls(coordinates, stain, frame_of(coordinates, barcode, diameter, None, pitch_um), diameter)

    @property
    def diameter(self) -> float:
        return self.given_diameter or self.frame.pitch * (1 if self.frame.is_tiled else _DIAMETER_PER_PITCH)

    def library(self) -> dict[str, Any]:
        """An entry for `uns['spatial']`. scanpy and cell2location both fail without an image and a spot size."""
        image = self.stain or self._blank()
        scales = dict.fromkeys(("tissue_hires_scalef", "tissue_lowres_scalef"), image.scale)
        return {
            "images": dict.fromkeys(("hires", "lowres"), image.pixels),
            "scalefactors": scales | {"spot_diameter_fullres": self.diameter},
            "is_blank": self.stain is None,
            "is_size_guessed": self.given_diameter is None,
        }

    def _blank(self) -> Image:
        far_corner = self.coordinates.max(axis=0).clip(0) + self.frame.pitch
        scale = LONGEST_SIDE / float(far_corner.max())
        width, height = np.ceil(far_corner * scale).astype(int)
        return Image(np.full((height, width, 3), 255, np.uint8), scale)

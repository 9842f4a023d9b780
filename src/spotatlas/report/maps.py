"""Pack each section's spots and image for the page, which unpacks only what is on the screen."""

from base64 import b64encode
from collections.abc import Iterator
from io import BytesIO
from typing import Any

import numpy as np
import PIL.Image

from spotatlas.atlas.format import abundance_key
from spotatlas.atlas.reader import AtlasFile
from spotatlas.atlas.spacing import spot_pitch

# Before base64, which adds a third. A larger atlas shows a sample of its spots, and smaller images.
_SPOT_BYTES, _IMAGE_BYTES = 38e6, 13e6
_MARGIN = 0.03
_LARGEST_ERROR, _LARGEST_EXCESS = 4, 16  # standard deviation over mean, and observed over expected


class Maps:
    def __init__(self, atlas: AtlasFile, regions: np.ndarray, excess: np.ndarray) -> None:
        self._atlas, self._regions, self._excess = atlas, regions, excess
        self._shares, cells = atlas.values("proportions"), atlas.values("cells")
        self._totals, self._peaks = cells.sum(axis=1), self._shares.max(axis=0)
        self.shown = min(1.0, _SPOT_BYTES / (len(cells) * (10 + len(excess) + 2 * cells.shape[1])))
        self._errors = atlas.values(abundance_key("stds")) / atlas.values(abundance_key("means"))
        self.scales = {
            "peaks": self._peaks.tolist(),
            "cells": _tops(cells, self._errors),
            "proportion": _tops(self._shares, self._errors),
            "largestError": _LARGEST_ERROR,
            "largestExcess": _LARGEST_EXCESS,
        }

    def sections(self) -> Iterator[dict[str, Any]]:
        for name, rows in self._atlas.sections.items():
            coordinates, library = self._atlas.coordinates[rows].astype(float), self._atlas.library(name)
            pitch = spot_pitch(coordinates) or library["scalefactors"].get("spot_diameter_fullres", 1)
            low, high = coordinates.min(axis=0), coordinates.max(axis=0)
            side = (high - low).max() * (1 + 2 * _MARGIN) + 2 * pitch
            corner = (low + high - side) / 2
            n_shown = max(1, int(len(coordinates) * self.shown))
            shown = np.sort(np.random.default_rng(0).permutation(len(coordinates))[:n_shown])
            yield {
                "count": n_shown,
                "radius": 0.42 * pitch / side / self.shown**0.5,
                "spots": self._pack(rows.start + shown, (coordinates[shown] - corner) / side),
                "image": _picture(library, corner, side, _IMAGE_BYTES / len(self._atlas.sections)),
            }

    def _pack(self, rows: np.ndarray, positions: np.ndarray) -> str:
        """Column after column, in the order that assets/spots.js reads them."""
        columns = [
            np.rint(positions.T * 65535).astype("<u2"),
            self._totals[rows].astype("<f4"),
            self._regions[rows].astype("<u2"),
            _bytes(self._shares[rows].T / self._peaks[:, None]),
            _bytes(self._errors[rows].T / _LARGEST_ERROR),
            _bytes(self._excess[:, rows] / _LARGEST_EXCESS),
        ]
        return b64encode(b"".join(column.tobytes() for column in columns)).decode()


def _tops(values: np.ndarray, errors: np.ndarray) -> list[list[float]]:
    """For each type, where the colour scales of its value and of its uncertainty end."""
    return np.transpose([np.quantile(each, 0.995, axis=0) for each in (values, values * errors)]).tolist()


def _bytes(fractions: np.ndarray) -> np.ndarray:
    """Roots, so that small values keep their precision."""
    return np.rint(255 * np.sqrt(np.nan_to_num(fractions).clip(0, 1))).astype(np.uint8)


def _picture(library: dict[str, Any], corner: np.ndarray, side: float, most_bytes: float) -> str:
    """The square of the image that the map covers, as a JPEG in base64, or ""."""
    if "lowres" not in library["images"]:
        return ""
    image, scale = PIL.Image.fromarray(library["images"]["lowres"]), library["scalefactors"]["tissue_lowres_scalef"]
    box = (*(corner * scale), *((corner + side) * scale))
    size = int(np.clip(side * scale, 64, max(64, *image.size)))
    square = image.transform(
        (size, size), PIL.Image.Transform.EXTENT, box, PIL.Image.Resampling.BILINEAR, fillcolor="white"
    )
    while True:
        stream = BytesIO()
        square.save(stream, "JPEG", quality=75, optimize=True)
        if stream.tell() <= most_bytes or square.width <= 32:
            return b64encode(stream.getvalue()).decode()
        square = square.resize((int(square.width * 0.8),) * 2)

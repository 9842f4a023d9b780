"""The spots of a Seurat object or a SpatialExperiment: their counts, positions and images."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.config import SpotFiles
from spotatlas.core.errors import UserError
from spotatlas.core.reading import reading, require
from spotatlas.inputs.matrices.tiles import CountSlot
from spotatlas.inputs.r_objects.experiments import read_experiment
from spotatlas.inputs.r_objects.values import KIND, RValue
from spotatlas.inputs.sections.images import Image, image_from_pixels
from spotatlas.inputs.sections.placement import Pictures
from spotatlas.inputs.sections.positions import coordinate_columns
from spotatlas.inputs.sections.source import RawSection

_CURE = "Give the section's Space Ranger folder instead."
_SPACE_RANGER_NAMES = {"lowres": "tissue_lowres_scalef", "hires": "tissue_hires_scalef"}


class RdsSpots:
    def __init__(self, path: Path, settings: SpotFiles) -> None:
        usual = [f"Spatial.{settings.hd_bin_um:03d}um"] if settings.hd_bin_um else []
        usual = ["Spatial.Polygons"] * settings.segmented + [*usual, "Spatial"]
        self._path, self._found = path, read_experiment(path, assay=settings.layer, usual=usual, settings="spots")
        self.obs, self.warnings = self._found.obs, self._found.warnings
        self._slides = self._found.root["images"].entries()
        with reading(path, KIND, _CURE):
            tables = [_positions(slide).assign(slide=name) for name, slide in self._slides.items()]
        placed = pd.concat([table for table in tables if len(table)] or [pd.DataFrame(columns=["x", "y", "slide"])])
        self._placed = placed[~placed.index.duplicated()].reindex(self.obs.index).reset_index(drop=True)
        if "section" not in self.obs and self._placed["slide"].nunique() > 1:
            self.obs["section"] = pd.Categorical(self._placed["slide"], list(self._slides))

    def counts(self) -> CountSlot:
        return self._found.counts

    def coordinates(self) -> np.ndarray:
        if self._placed["slide"].notna().any():
            return self._placed[["x", "y"]].to_numpy()
        with reading(self._path, KIND, _CURE):
            if stored := self._found.root["int_colData"]["listData"].entry("spatialCoords"):
                table = pd.DataFrame(stored.array(), columns=stored.dimnames(1) or None)
                require(len(table) == len(self.obs) and table.shape[1] > 1, "its spatialCoords do not fit its spots")
                return table[coordinate_columns(table) or table.columns[:2]].to_numpy()
        if columns := coordinate_columns(self.obs):
            return self.obs[columns].to_numpy()
        raise UserError(
            f"{self._path} has no positions for its spots: no image with coordinates, and no columns x and y. "
            "Single-cell data go in reference.path."
        )

    def pictures(self, section: RawSection, *, alone: bool) -> Pictures | None:
        names = self._placed["slide"][section.spots.index].dropna().unique()
        if len(names) != 1:
            return None
        slide = self._slides[names[0]]
        with reading(self._path, KIND, _CURE):
            stored = {key: value.numbers() for key, value in slide["scale.factors"].entries().items()}
        factors = {name: stored.get(key) for key, name in _SPACE_RANGER_NAMES.items()}
        # Seurat 3 and 4 put the scale of the hires image here, by mistake.
        if not np.array_equal(stored.get("spot", 0), stored.get("hires", 0)):
            factors["spot_diameter_fullres"] = stored.get("spot")
        image = (f"the image '{names[0]}' of {self._path}", partial(self._image, slide["image"]))
        return Pictures({"lowres": image} if len(slide["image"]) else {}, factors)

    def _image(self, pixels: RValue) -> Image:
        with reading(self._path, KIND, _CURE):
            return image_from_pixels(self._path, pixels.array())


def _positions(slide: RValue) -> pd.DataFrame:
    """x and y by barcode."""
    if slide["coordinates"]:
        table = slide["coordinates"].frame()
        columns = coordinate_columns(table)
        return table[columns].set_axis(["x", "y"], axis="columns") if columns else pd.DataFrame()
    centres = slide["boundaries"].entry("centroids")
    if not centres:
        return pd.DataFrame()
    coordinates, barcodes = centres["coords"].array(), centres["cells"].texts()
    require(coordinates.shape == (len(barcodes), 2), "an image's positions do not fit its spots")
    # Until Seurat began to record the orientation, it called the image's row x.
    is_swapped = slide.kind == "VisiumV2" and slide["coords_x_orientation"].texts() != ["horizontal"]
    return pd.DataFrame(coordinates, barcodes, ["y", "x"] if is_swapped else ["x", "y"])

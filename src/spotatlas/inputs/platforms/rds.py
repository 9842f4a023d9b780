"""An .rds file: a Seurat object, a SingleCellExperiment or a SpatialExperiment."""

from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.core.reading import reading, require
from spotatlas.inputs.matrices.columns import as_text
from spotatlas.inputs.matrices.tiles import CountSlot
from spotatlas.inputs.platforms.dataset import Dataset, FileSettings, RawSection, coordinate_columns
from spotatlas.inputs.r_objects.experiments import read_experiment
from spotatlas.inputs.r_objects.values import KIND, RValue
from spotatlas.inputs.sections.images import image_from_file, image_from_pixels
from spotatlas.inputs.sections.placement import add_image
from spotatlas.store.records import Image

_CURE = "Give the section's Space Ranger folder instead."


def read(path: Path, settings: FileSettings, stack: ExitStack) -> Dataset:
    root = RValue.read(path)
    return (_Seurat if root["meta.data"] else _Bioconductor)(path, settings, root)


class _RObject(Dataset):
    def __init__(self, path: Path, settings: FileSettings, root: RValue) -> None:
        obs, self._counts, warnings = read_experiment(path, root, settings)
        super().__init__(path, settings, obs)
        self._root, self.warnings = root, warnings

    def counts(self) -> CountSlot:
        return self._counts


class _Seurat(_RObject):
    @cached_property
    def _placed(self) -> pd.DataFrame:
        """`x`, `y` and `slide` by row."""
        with reading(self.path, KIND, _CURE):
            tables = [_positions(slide).assign(slide=name) for name, slide in self._root["images"].entries().items()]
        placed = pd.concat([table for table in tables if len(table)] or [pd.DataFrame(columns=["x", "y", "slide"])])
        return placed[~placed.index.duplicated()].reindex(self.obs.index).reset_index(drop=True)

    def own_sections(self) -> pd.Categorical | None:
        slides = self._placed["slide"]
        return pd.Categorical(slides, list(self._root["images"].entries())) if slides.notna().any() else None

    def positions(self) -> np.ndarray:
        return self._placed[["x", "y"]].to_numpy() if self._placed["slide"].notna().any() else super().positions()

    def place(self, section: RawSection) -> None:
        if len(names := self._placed["slide"][section.spots.index].dropna().unique()) != 1:
            section.obs = section.obs.assign(slide=self._placed["slide"]) if len(names) else section.obs
            return
        slide, name = self._root["images"].entry(names[0]), f"the image '{names[0]}' of {self.path}"
        with reading(self.path, KIND, _CURE):
            stored = {key: value.numbers() for key, value in slide["scale.factors"].entries().items()}
            images = (
                {"lowres": (name, partial(image_from_pixels, name, slide["image"].array()))}
                if len(slide["image"])
                else {}
            )
        factors = {f"tissue_{size}_scalef": stored.get(size) for size in ("lowres", "hires")}
        # Seurat 3 and 4 put the scale of the hires image here, by mistake.
        if not np.array_equal(stored.get("spot", 0), stored.get("hires", 0)):
            factors["spot_diameter_fullres"] = stored.get("spot")
        self.warnings += add_image(section, images, factors)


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


class _Bioconductor(_RObject):
    def own_sections(self) -> pd.Series | None:
        return self.obs.get("sample_id")

    def positions(self) -> np.ndarray:
        if not (stored := self._root["int_colData"]["listData"].entry("spatialCoords")):
            return super().positions()
        with reading(self.path, KIND, _CURE):
            table = pd.DataFrame(stored.array(), columns=stored.dimnames(1) or None)
            require(len(table) == len(self.obs) and table.shape[1] > 1, "its spatialCoords do not fit its spots")
        return table[coordinate_columns(table) or table.columns[:2]].to_numpy()

    def place(self, section: RawSection) -> None:
        """With the largest image of its sample in `imgData`."""
        samples = as_text(self.obs.get("sample_id", pd.Series("", self.obs.index)).iloc[section.spots.index]).unique()
        stored = self._root["int_metadata"].entry("imgData")
        with reading(self.path, KIND, _CURE):
            table, pictures = stored.frame().reset_index(drop=True), stored["listData"].entry("data").items()
            if len(samples) != 1 or not {"sample_id", "scaleFactor"} <= set(table) or len(pictures) != len(table):
                return
            own = table[as_text(table["sample_id"]).eq(samples[0]) & (table["scaleFactor"] > 0)]
            for row, scale in own["scaleFactor"].sort_values(ascending=False).items():
                if image := self._image(pictures[row]):
                    section.image = replace(image, scale=image.scale * scale)
                    return

    def _image(self, picture: RValue) -> Image | None:
        """It is loaded as R's raster, which lists colours as #RRGGBB row by row, or else is named by its path."""
        if colours := picture["image"].texts():
            digits = "".join(colour[1:7] if colour and colour[0] == "#" else "FFFFFF" for colour in colours)
            shape = [*picture["image"]["dim"].numbers().astype(int), 3]
            require(len(digits) == 2 * np.prod(shape), "an image does not fit its shape")
            return image_from_pixels(self.path, np.frombuffer(bytes.fromhex(digits), np.uint8).reshape(shape))
        files = [Path(name) for name in picture["path"].texts() if name and Path(name).is_file()]
        return image_from_file(files[0]) if files else None

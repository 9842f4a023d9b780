"""The spots of an .h5ad file: their counts, positions and images."""

from functools import partial

import h5py
import numpy as np

from spotatlas.config import SpotFiles
from spotatlas.core.errors import UserError
from spotatlas.core.reading import reading
from spotatlas.inputs.matrices.columns import as_text, decoded
from spotatlas.inputs.matrices.h5ad import H5ad
from spotatlas.inputs.matrices.tiles import CountSlot
from spotatlas.inputs.sections.images import image_from_dataset
from spotatlas.inputs.sections.placement import Pictures
from spotatlas.inputs.sections.positions import coordinate_columns
from spotatlas.inputs.sections.source import RawSection


class H5adSpots:
    def __init__(self, file: H5ad, settings: SpotFiles) -> None:
        self._file, self._settings = file, settings
        self.obs = file.frame("obs")
        self.warnings: list[str] = []

    def counts(self) -> CountSlot:
        layer, round_counts = self._settings.layer, self._settings.round_counts
        return self._file.counts(layer, n_rows=len(self.obs), settings="spots", round_counts=round_counts)

    def coordinates(self) -> np.ndarray:
        file = self._file
        with reading(file.path, "an .h5ad file"):
            obsm = file.root.get("obsm")
            for key in ("spatial", "X_spatial"):
                if isinstance(obsm, h5py.Dataset) and key in (obsm.dtype.names or ()):  # anndata before 0.7
                    values = decoded(obsm[key])
                elif isinstance(obsm, h5py.Group) and isinstance(obsm.get(key), h5py.Group):
                    table = file.frame(f"obsm/{key}")
                    values = table[coordinate_columns(table) or table.columns].to_numpy()
                elif isinstance(obsm, h5py.Group) and key in obsm:
                    values = decoded(obsm[key][:])
                else:
                    continue
                if values.ndim != 2 or len(values) != len(self.obs) or values.shape[1] < 2:
                    raise UserError(
                        f"{file.path}: obsm['{key}'] has the shape {values.shape}. Give x and y for each spot."
                    )
                return values[:, :2]
        if columns := coordinate_columns(self.obs):
            return self.obs[columns].to_numpy()
        raise UserError(f"{file.path} has no positions for its spots. Put their x and y in obsm['spatial'].")

    def pictures(self, section: RawSection, *, alone: bool) -> Pictures | None:
        path = self._file.path
        with reading(path, "an .h5ad file"):
            if (library := self._library(section, alone=alone)) is None:
                return None
            stored = library.get("scalefactors")
            nodes = stored.items() if isinstance(stored, h5py.Group) else ()
            factors = {key: node[()] for key, node in nodes if isinstance(node, h5py.Dataset)}
            images = {
                size: (f"its {size} image in {path}", partial(image_from_dataset, path, node))
                for size in ("lowres", "hires")
                if isinstance(node := library.get(f"images/{size}"), h5py.Dataset) and node.ndim >= 2
            }
        return Pictures(images, factors)

    def _library(self, section: RawSection, *, alone: bool) -> h5py.Group | None:
        """The section's entry in uns['spatial']: under its name, an obs value of all its spots, or the only one."""
        spatial = self._file.root.get("uns/spatial")
        if not isinstance(spatial, h5py.Group):
            return None
        keys = [key for key in spatial if spatial.get(key, getclass=True) is h5py.Group]
        labels = [as_text(section.obs[key]) for key in ("library_id", "sample", "sample_id") if key in section.obs]
        candidates = [section.name, *(values.iloc[0] for values in labels if values.nunique() == 1)]
        if alone and len(keys) == 1:
            candidates += keys
        return next((spatial[key] for key in candidates if key in keys), None)

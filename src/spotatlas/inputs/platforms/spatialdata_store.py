"""A SpatialData store, as spatialdata-io makes of Xenium, Stereo-seq, CosMx, MERSCOPE, Visium and others.

A row of its table lies at the centre of the shape, label or point that it describes. `obsm['spatial']` will not do:
it is in no named coordinate system, and for CosMx it starts again in each field of view.
"""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spotatlas.config import SpotFiles
from spotatlas.core.errors import UserError
from spotatlas.core.messages import counted, listing
from spotatlas.core.reading import reading
from spotatlas.inputs.matrices.columns import as_text
from spotatlas.inputs.platforms.anndata_tree import AnnDataTree
from spotatlas.inputs.platforms.dataset import Dataset, FileSettings, RawSection
from spotatlas.inputs.platforms.zarr_store import open_tree
from spotatlas.inputs.sections.images import image_from_pixels
from spotatlas.store.records import DETAIL_SIDE

_KIND = "a SpatialData store"
_LEAST_COVERED = 0.75  # of a section's spots, by an image that is shown under them


def read(path: Path, settings: FileSettings, stack: ExitStack) -> Dataset:
    table = path if path.parent.name == "tables" else _choose_table(path, settings)
    root = open_tree(table)
    if not isinstance(settings, SpotFiles) or not root.attrs.get("region"):
        return AnnDataTree(table, settings, root)
    if not find_spec("spatialdata"):
        raise UserError(
            f'{path} is {_KIND}, which needs the package spatialdata. In the clone, run: pip install ".[spatialdata]"'
        )
    return _Table(table, settings, root)


def _choose_table(store: Path, settings: FileSettings) -> Path:
    names = sorted(table.name for table in store.glob("tables/[!.]*") if table.is_dir())
    if not names:
        raise UserError(
            f"{store} is a .zarr store, but no AnnData, and no SpatialData with a table. Give one of those."
        )
    usual = ["table"]
    if isinstance(settings, SpotFiles) and (settings.segmented or settings.hd_bin_um):
        usual = ["cell_segmentations" if settings.segmented else f"square_{settings.hd_bin_um:03d}um", *usual]
    if not (found := [name for name in usual if name in names]) and len(names) > 1:
        raise UserError(
            f"{store} has the tables {listing(names, most=20)}. Give one as the path, as {store / 'tables' / names[0]}."
        )
    return store / "tables" / (found or names)[0]


class _Table(AnnDataTree):
    def __init__(self, path: Path, settings: FileSettings, root: Any) -> None:
        from spatialdata import read_zarr

        super().__init__(path, settings, root)
        self.positions_file = store = path.parent.parent
        with reading(store, _KIND), warnings.catch_warnings(action="ignore"):
            self._regions = as_text(self.obs[root.attrs["region_key"]]).reset_index(drop=True)
            self._instances = as_text(self.obs[root.attrs["instance_key"]]).to_numpy()
            kinds = {element.parent.name for element in store.glob("*/*") if element.name in set(self._regions)}
            self._data = read_zarr(store, selection=tuple({"images", *kinds} - {"tables"}))
        if lost := [region for region in self._regions.unique() if region not in self._data]:
            raise UserError(f"{store} lacks {listing(lost)}, which its table describes. Save it with that element.")

    def own_sections(self) -> pd.Categorical:
        return pd.Categorical(self._regions)

    def positions(self) -> np.ndarray:
        """In each element's own coordinates, until `place` knows which elements make a section."""
        xy = np.zeros((len(self.obs), 2))
        with reading(self.positions_file, _KIND):
            for region, rows in self._regions.groupby(self._regions).indices.items():
                centres = _centres(self._data[region])
                centres = centres.set_axis(as_text(centres.index.to_series()))
                xy[rows] = centres[~centres.index.duplicated()].reindex(self._instances[rows])
        return xy

    def place(self, section: RawSection) -> None:
        if (lost := section.spots["x"].isna()).any() and not lost.all():
            section.dropped = dict.fromkeys(section.spots["barcode"][lost], "the store has no shape for it")
            section.spots = section.spots[~lost]
            self.warnings.append(f"Section '{section.name}': left out {counted(lost.sum(), 'row')} with no shape.")
        regions = self._regions[section.spots.index]
        if regions.empty:
            return
        systems = {region: _systems(self._data[region]) for region in regions.unique()}
        if not (shared := set.intersection(*map(set, systems.values()))):
            raise UserError(
                f"{self.positions_file}: {listing(systems)} share no coordinate system, so they are several sections. "
                "Set `samples` to the store, and each becomes one."
            )
        first = systems[regions.iloc[0]]
        finest = max(sorted(shared), key=lambda system: _zoom(first[system]))
        xy = section.spots[["x", "y"]].to_numpy()
        for region, rows in regions.groupby(regions).indices.items():
            xy[rows] = _moved(xy[rows], systems[region][finest])

        to_spots = {system: first[finest] @ np.linalg.inv(first[system]) for system in sorted(shared)}
        zoom = _zoom(first[finest])
        if found := min(self._pictures(xy, to_spots), key=lambda each: each[0], default=None):
            _, name, pixels, to_pixels = found
            scale, step = _zoom(to_pixels), -(-max(pixels.shape) // DETAIL_SIDE)
            # An image is drawn from the origin and upright. If it is shifted or turned, the spots move to it.
            if np.abs(_moved(xy, to_pixels) - xy * scale).max() > 1:
                xy = _moved(xy, to_pixels) / scale
            with reading(self.positions_file, _KIND):
                values = pixels[:3, ::step, ::step].to_numpy().transpose(1, 2, 0)
            image = image_from_pixels(f"the image '{name}' of {self.positions_file}", values)
            section.image = replace(image, scale=image.scale * scale / step)
        section.spots = section.spots.assign(x=xy[:, 0], y=xy[:, 1])
        element = self._data[regions.iloc[0]]
        if hasattr(element, "geometry") and "radius" in element and element["radius"].nunique() == 1:
            section.spot_diameter = 2 * float(element["radius"].iloc[0]) * zoom

    def _pictures(self, xy: np.ndarray, to_spots: dict[str, np.ndarray]) -> Iterator[tuple[Any, str, Any, np.ndarray]]:
        """Each size of each image that lies under the spots: its rank, name and pixels, and the way to those."""
        for name, image in self._data.images.items():
            systems, levels = _systems(image), _levels(image)
            system = next((system for system in to_spots if system in systems), None)
            if system is None or levels[0].dims != ("c", "y", "x"):
                continue
            to_pixels = np.linalg.inv(to_spots[system] @ systems[system])
            at = _moved(xy, to_pixels)
            if ((at >= 0) & (at < levels[0].shape[:0:-1])).all(axis=1).mean() < _LEAST_COVERED:
                continue
            for level in levels:
                is_stain = len(level) == 3 and level.dtype == np.uint8 and "cytassist" not in name
                shrinking = np.diag([*[level.shape[2] / levels[0].shape[2]] * 2, 1])
                yield (not is_stain, abs(np.log(max(level.shape) / DETAIL_SIDE))), name, level, shrinking @ to_pixels


def _systems(element: Any) -> dict[str, np.ndarray]:
    """The affine map from an element's x and y to each of its coordinate systems."""
    from spatialdata.transformations import get_transformation

    found = get_transformation(element, get_all=True)
    return {system: each.to_affine_matrix(("x", "y"), ("x", "y")) for system, each in found.items()}


def _moved(xy: np.ndarray, affine: np.ndarray) -> np.ndarray:
    return xy @ affine[:2, :2].T + affine[:2, 2]


def _zoom(affine: np.ndarray) -> float:
    return float(np.sqrt(abs(np.linalg.det(affine[:2, :2]))))


def _levels(raster: Any) -> list[Any]:
    """The sizes of a pyramid, largest first."""
    return (
        [next(iter(level.values())) for level in raster.children.values()] if hasattr(raster, "children") else [raster]
    )


def _centres(element: Any) -> pd.DataFrame:
    """x and y by instance."""
    if hasattr(element, "geometry"):
        return element.geometry.centroid.get_coordinates()
    if hasattr(element, "columns"):
        return element[["x", "y"]].compute()
    labels, sums = _levels(element)[0].data, []
    for place in np.ndindex(labels.numblocks):  # a slide's labels take gigabytes
        block = labels.blocks[place].compute()
        top, left = (sum(sizes[:number]) for sizes, number in zip(labels.chunks[-2:], place[-2:], strict=True))
        *_, y, x = filled = block.nonzero()
        sums.append(pd.DataFrame({"x": left + x + 0.5, "y": top + y + 0.5, "n": 1}).groupby(block[filled]).sum())
    total = pd.concat(sums).groupby(level=0).sum()
    return total[["x", "y"]].div(total["n"], axis="index")

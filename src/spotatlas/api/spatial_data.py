"""The results as a SpatialData object, with the names that spatialdata-io gives to a Visium run."""

import warnings
from collections.abc import Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import anndata as ad
import numpy as np
import pandas as pd

from spotatlas.api.backdrop import Backdrop
from spotatlas.api.results import COUNTS_CURE, section_of, with_partitions
from spotatlas.api.sources import Results, as_names, open_results
from spotatlas.atlas.reader import AtlasFile
from spotatlas.config.reserved import original_name
from spotatlas.core.errors import UserError

if TYPE_CHECKING:
    from spatialdata import SpatialData

_IMAGE, _IMAGE_PIXELS = "_lowres_image", "_downscaled_lowres"  # what follows a section's name in these two


def to_spatialdata(results: Results, sections: str | Iterable[str] | None = None) -> "SpatialData":
    """Convert the results to a SpatialData object. This needs the extra `spatialdata`.

    Parameters
    ----------
    results
        A run's results folder, its atlas.h5ad, or the atlas as an AnnData.
    sections
        The sections to take. By default, all.

    Returns
    -------
    Each section's spots and image in a coordinate system of its name, and one table of all spots. The table holds the
    counts of the genes that all these sections have, and each type's number of cells.

    Examples
    --------
    >>> spotatlas.to_spatialdata("results", "section1").write("section1.zarr")
    """
    if not find_spec("spatialdata"):
        raise UserError('to_spatialdata needs the package spatialdata. In the clone, run: pip install ".[spatialdata]"')
    from spatialdata import SpatialData, sanitize_table
    from spatialdata.models import Image2DModel, ShapesModel, TableModel
    from spatialdata.transformations import Identity, Scale

    atlas = open_results(results)
    elements = _element_names(atlas.sections)
    names = list(atlas.sections) if sections is None else as_names(sections, "sections")
    table = _table(atlas, names, elements)
    sanitize_table(table)
    images, shapes = {}, {}
    for name in names:
        element, backdrop = elements[name], Backdrop.of(atlas, name)
        systems: dict[str, Any] = {element: Identity()}
        if backdrop.stain:
            systems[element + _IMAGE_PIXELS] = to_pixels = Scale([backdrop.stain.scale] * 2, axes=("y", "x"))
            images[element + _IMAGE] = Image2DModel.parse(
                backdrop.stain.pixels.transpose(2, 0, 1),
                dims=("c", "y", "x"),
                c_coords=["r", "g", "b"],
                transformations={element + _IMAGE_PIXELS: Identity(), element: to_pixels.inverse()},
            )
        spot_ids = table.obs.loc[table.obs["region"] == element, "spot_id"].to_numpy()
        shapes[element] = ShapesModel.parse(
            backdrop.coordinates, geometry=0, radius=backdrop.diameter / 2, index=spot_ids, transformations=systems
        )
    table = TableModel.parse(table, region=list(shapes), region_key="region", instance_key="spot_id")
    return SpatialData(images=images, shapes=shapes, tables={"table": table})


def _element_names(sections: Iterable[str]) -> dict[str, str]:
    """SpatialData allows few characters, and no two elements that differ only in case."""
    from spatialdata import sanitize_name

    names, taken = {}, {"table"}
    for section in sorted(sections, key=lambda name: sanitize_name(name) != name):  # a valid name is served first
        name = sanitize_name(section)
        while taken & (needed := {name.lower() + ending for ending in ("", _IMAGE, _IMAGE_PIXELS)}):
            name += "-"
        names[section] = name
        taken |= needed
    return names


def _table(atlas: AtlasFile, names: list[str], elements: dict[str, str]) -> ad.AnnData:
    parts = [section_of(atlas, name) for name in names]
    if any(part.X is None for part in parts):
        warnings.warn(f"{atlas.path} has no counts, so the table holds only estimates. {COUNTS_CURE}", stacklevel=3)
        parts = [ad.AnnData(obs=part.obs, obsm=dict(part.obsm)) for part in parts]
    table = ad.concat(parts, join="inner", merge="same")  # a gene that was not measured is not filled with zeros
    table.uns["spotatlas"] = parts[0].uns.get("spotatlas", {"cell_types": atlas.cell_types})
    link = pd.DataFrame(
        {"region": pd.Categorical(table.obs["section"].astype(str).map(elements)), "spot_id": np.arange(len(table))},
        table.obs_names,
    )
    own = table.obs.rename(columns=lambda name: original_name(name) if name.lower() in link else name)
    table.obs = with_partitions(pd.concat([link, own], axis=1), atlas)
    return table

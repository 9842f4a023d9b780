"""Each spot's distance from the edge of an area."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from spotatlas.analysis.spatial.adjacency import neighbourhood_means, touching_spots
from spotatlas.atlas.scale import microns_per_unit
from spotatlas.core.errors import UserError
from spotatlas.core.messages import listing
from spotatlas.core.places import spot_pitch
from spotatlas.store.sections import SectionStore


def section_scales(store: SectionStore, pitch_um: float | None) -> dict[str, float]:
    """The micrometres in one unit of each section's coordinates."""
    scales = {}
    for name in store.names:
        stored, spots = store[name], store[name].spots()
        sizes = stored.spot_diameter(), stored.microns_per_pixel(), pitch_um
        if scale := microns_per_unit(spots[["x", "y"]].to_numpy(float), spots["barcode"].iloc[0], *sizes):
            scales[name] = scale
    if unknown := [name for name in store.names if name not in scales]:
        raise UserError(
            f"config/config.yaml: analysis.distance_to needs a scale, and the files of {listing(unknown)} give none. "
            "Set spots.pitch_um to the distance between the centres of neighbouring spots in micrometres: 100 for "
            "Visium, and 200 for the first arrays."
        )
    return scales


def labelled_area(labels: pd.Series, label: str, coordinates: np.ndarray, sections: Mapping[str, slice]) -> np.ndarray:
    """The spots with the label, and those without any that it surrounds, which would otherwise be edges."""
    is_inside = (labels == label).to_numpy()
    around = np.concatenate([touching_spots(coordinates[rows]) @ is_inside[rows] for rows in sections.values()])
    return is_inside | (labels.isna().to_numpy() & (around > 0.51))


def rich_area(share: np.ndarray, coordinates: np.ndarray, sections: Mapping[str, slice]) -> tuple[np.ndarray, float]:
    """The spots whose neighbourhood is rich in a type, and the share from which it counts as rich.

    That is Otsu's threshold: the one that leaves the least variance on its two sides, over all sections.
    """
    smoothed = np.concatenate([neighbourhood_means(share[rows, None], coordinates[rows]) for rows in sections.values()])
    ordered = np.sort(smoothed.ravel().astype(float))
    n_below = np.arange(1, len(ordered) + 1)
    between = np.cumsum(ordered - ordered.mean()) ** 2 / (n_below * (len(ordered) - n_below)).clip(1)
    threshold = float(ordered[between.argmax()])
    return smoothed.ravel() > threshold, threshold


def edge_distances(is_inside: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Of one section, negative inside the area, and NaN if it has no edge there. The tissue's own rim is no edge."""
    distances = np.full(len(is_inside), np.nan)
    if is_inside.any() and not is_inside.all():
        half = (spot_pitch(coordinates) or 0) / 2  # the edge runs between two spots
        for side, sign in ((is_inside, -1), (~is_inside, 1)):
            nearest = KDTree(coordinates[~side]).query(coordinates[side])[0]
            distances[side] = sign * np.maximum(nearest - half, nearest / 2)
    return distances

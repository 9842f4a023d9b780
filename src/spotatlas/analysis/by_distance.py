"""Composition by the distance from an area's edge, with the donor as the replicate."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from spotatlas.analysis import relative_changes
from spotatlas.analysis.annotation import find_area
from spotatlas.analysis.areas import Areas
from spotatlas.analysis.design import StudyDesign
from spotatlas.analysis.limits import LEAST_SPOTS
from spotatlas.analysis.linear_fits import join_adjusted
from spotatlas.analysis.spatial.distance import edge_distances, labelled_area, rich_area
from spotatlas.analysis.spots import Spots
from spotatlas.core.places import spot_pitch

COLUMNS = ["distance_um", "cell_type", "proportion", "ci_low", "ci_high", "n_donors", "n_spots", "kind"]
TREND_COLUMNS = [
    *("stretch", "cell_type", "log2_relative_change", "relative_low", "relative_high", "p_value", "p_adjusted"),
    *("n_donors", "kind", "note"),
]
_BANDS = 10  # on each side of the edge
_NARROWEST_UM, _TREND_PER_UM = 50, 100


@dataclass(frozen=True)
class Distances:
    area: str
    threshold: float | None  # the share from which a spot is in the area, if that is a type's
    of_spots: np.ndarray  # in micrometres: negative inside, and NaN in a section that has no edge
    band_um: float
    table: pd.DataFrame  # a row for each band and population
    trends: pd.DataFrame  # a row for each stretch and population


def by_distance(
    spots: Spots, labels: pd.Series | None, design: StudyDesign, scales: Mapping[str, float], withheld: str | None
) -> Distances:
    """`scales` turn each section's coordinates into micrometres, and `withheld` says why labels get no p-value."""
    places, populations = (spots.coordinates, spots.sections), spots.populations
    known: Iterable[str] = [] if labels is None else labels.dropna().unique()
    area, threshold = find_area(design.settings, known, populations.names), None
    if labels is not None and area in known:
        is_inside, defining = labelled_area(labels, area, *places), None
    else:
        is_inside, threshold = rich_area(spots.shares[:, populations.names.index(area)], *places)
        defining, withheld = area, None

    microns = [(rows, spots.coordinates[rows] * scales[name]) for name, rows in spots.sections.items()]
    distances = np.concatenate([edge_distances(is_inside[rows], own) for rows, own in microns])
    width = max(_NARROWEST_UM, float(np.median([spot_pitch(own) or 0 for _, own in microns]).round(-1)))
    centres = np.where(np.abs(distances) < _BANDS * width, (np.floor(distances / width) + 0.5) * width, np.nan)
    bands = Areas(spots, centres, least_spots=LEAST_SPOTS)
    return Distances(
        area, threshold, distances, width, _means(bands, design), _trends(bands, design, defining, withheld)
    )


def _means(bands: Areas, design: StudyDesign) -> pd.DataFrame:
    """Each donor that reaches a band counts the same there."""
    areas, tables = bands.table, []
    has_replicates = not design.unknown_donors(areas["section"])
    for distance, own in areas.groupby("part"):
        donors = bands.shares.loc[own.index].groupby(own["section"].map(design.individuals)).mean()
        mean = donors.mean()
        margin = stats.t.isf(0.025, len(donors) - 1) * donors.sem() if has_replicates else np.nan
        tables.append(
            bands.populations.table.assign(
                distance_um=distance,
                proportion=mean,
                ci_low=(mean - margin).clip(0),
                ci_high=(mean + margin).clip(upper=1),
                n_donors=len(donors),
                n_spots=own["n_spots"].sum(),
            )
        )
    return pd.concat(tables)[COLUMNS] if tables else pd.DataFrame(columns=COLUMNS)


def _trends(bands: Areas, design: StudyDesign, defining: str | None, withheld: str | None) -> pd.DataFrame:
    """The change over every 100 micrometres outwards. Each side has its own too, so that a rim is found."""
    tables, rate, distance = [], design.settings.false_discovery_rate, bands.table["part"]
    is_inside = distance < 0
    has_both = is_inside.groupby(bands.table["section"]).transform("nunique") == 2
    for stretch, is_own in {"across": has_both, "inside": is_inside, "outside": ~is_inside}.items():
        if is_own.any():
            sections, levels = bands.table["section"][is_own], distance[is_own] / _TREND_PER_UM
            contrast = design.within_donors(sections, levels, (stretch, "edge"), is_trend=True, withheld=withheld)
            table = relative_changes.relative_changes(bands, contrast, rate, share_must_change=True, defining=defining)
            tables.append((contrast, table.assign(stretch=stretch, n_donors=contrast.sizes[0])))
    return join_adjusted(tables, TREND_COLUMNS)

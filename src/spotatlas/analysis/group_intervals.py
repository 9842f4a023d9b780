"""Each spot's interval for the sum of some types, from the intervals that the atlas has for single types."""

import numpy as np

from spotatlas.analysis.spots import Spots
from spotatlas.atlas.format import INTERVAL_KEYS
from spotatlas.atlas.reader import AtlasFile
from spotatlas.uncertainty.intervals import presence


def group_maps(atlas: AtlasFile, spots: Spots, presence_share: float) -> dict[str, np.ndarray]:
    """Spots x groups: their `group_proportions`, `group_low`, `group_high` and `group_presence`, if there are any."""
    populations = spots.populations
    if not populations.groups:
        return {}
    bounds, is_group = [atlas.values(key) for key in INTERVAL_KEYS], populations.are("group")
    intervals = [sum_interval(spots.proportions, bounds[0], bounds[1], own) for own in populations.members[is_group]]
    low, high = np.stack(intervals, axis=2)
    known = 1 - spots.shares[:, populations.are("unknown")].sum(axis=1, keepdims=True)  # presence is of the whole spot
    calls = presence(low * known, high * known, presence_share)
    maps = {"proportions": spots.shares[:, is_group], "low": low, "high": high, "presence": calls}
    return {f"group_{name}": values for name, values in maps.items()}


def sum_interval(
    shares: np.ndarray, low: np.ndarray, high: np.ndarray, is_member: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The lower and upper bound of the members' sum. The first three are spots x types.

    Types that are taken for each other have wide intervals, although their sum is well known. But shares add up to one,
    so the sum is also as well known as that of all other types. Each bound is the nearer of the two.
    """
    # Noise raises every absent type, so what types may lose adds up. Only few can gain at once.
    fall, squared_rise, total = shares - low, (high - shares) ** 2, shares[:, is_member].sum(axis=1)
    down = np.minimum(fall[:, is_member].sum(axis=1), np.sqrt(squared_rise[:, ~is_member].sum(axis=1)))
    up = np.minimum(np.sqrt(squared_rise[:, is_member].sum(axis=1)), fall[:, ~is_member].sum(axis=1))
    return (total - down).clip(0), (total + up).clip(max=1)

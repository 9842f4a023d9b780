"""The composition of areas: whole sections, or the spots of one section that share a label or a band of distance."""

import numpy as np
import pandas as pd

from spotatlas.analysis.spots import Spots
from spotatlas.core.threads import in_threads

_THINNED_SPOTS, _LEAST_THINNED = 200_000, 200  # in all, and in an area that has as many


class Areas:
    """`table` has each area's `section`, `part`, `n_spots` and mean `depth`, and `shares` its mean spot."""

    def __init__(self, spots: Spots, parts: np.ndarray | None = None, *, least_spots: int = 1) -> None:
        """`parts` has each spot's label or band, or NaN. Without it, an area is a section."""
        self.populations, self._spots = spots.populations, spots
        by_spot = pd.Series(np.zeros(len(spots.depth)) if parts is None else parts)
        areas = [
            (name, part, own)
            for name, rows in spots.sections.items()
            for part, own in by_spot[rows].groupby(by_spot[rows]).indices.items()
            if len(own) >= least_spots
        ]
        self._rows = [own for _, _, own in areas]  # counted from the section's first spot
        in_atlas = [own + spots.sections[name].start for name, _, own in areas]
        self.table = pd.DataFrame([area[:2] for area in areas], columns=["section", "part"]).assign(
            n_spots=list(map(len, in_atlas)), depth=[spots.depth[own].mean(dtype=float) for own in in_atlas]
        )
        self.shares = pd.DataFrame([spots.shares[own].mean(axis=0, dtype=float) for own in in_atlas])
        self._halved: dict[int, np.ndarray] = {}
        self._solved: set[tuple[str, int]] = set()

    @property
    def n_ignored(self) -> int:
        """How many of the fit's genes `thinned` does without."""
        return max(map(len, self._spots.thinner.ignored.values()), default=0)

    def thinned(self, fractions: pd.Series) -> pd.DataFrame:
        """The shares of some areas, had each only a fraction of its counts.

        They are read off a rarefaction curve with a point at every halving, which all comparisons share.
        """
        areas, halvings = fractions.index, -np.log2(fractions.to_numpy())
        sections, steps = self.table.loc[areas, "section"], np.array([np.floor(halvings), np.ceil(halvings)], int)
        new = sorted({point for own in steps for point in zip(sections, own, strict=True)} - self._solved)
        for (section, step), shares in zip(new, in_threads(self._halve, new), strict=True):
            self._halved.setdefault(step, np.full(self.shares.shape, np.nan))[self.table["section"] == section] = shares
        self._solved.update(new)
        deeper, shallower = (
            np.array([self._halved[step][area] for step, area in zip(own, areas, strict=True)]) for own in steps
        )
        shares = pd.DataFrame(deeper + (halvings % 1)[:, None] * (shallower - deeper), areas)
        return shares.fillna(shares.mean())  # an area that has no count left shows no change

    def _halve(self, point: tuple[str, int]) -> np.ndarray:
        """The shares of one section's areas. A large atlas has only some spots of each solved."""
        section, times = point
        most, rng = max(_LEAST_THINNED, _THINNED_SPOTS // len(self.table)), np.random.default_rng(0)
        chosen = [rng.permutation(self._rows[area])[:most] for area in np.flatnonzero(self.table["section"] == section)]
        rows, areas = np.concatenate(chosen), np.repeat(np.arange(len(chosen)), list(map(len, chosen)))
        shares = self.populations.shares(*self._spots.thinner.shares(section, 0.5**times, np.sort(rows)))
        return pd.DataFrame(shares, dtype=float).groupby(areas[np.argsort(rows)]).mean().to_numpy()

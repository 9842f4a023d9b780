"""Which types lie next to which: in each section, over all donors, and between conditions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse, stats

from spotatlas.analysis.contrasts import KEYS, Contrast
from spotatlas.analysis.linear_fits import adjusted, fit_effects, join_adjusted
from spotatlas.analysis.spatial.adjacency import touching_spots
from spotatlas.analysis.spatial.sliding import SlidingMaps
from spotatlas.core.threads import in_threads

PAIR = ["cell_type", "neighbour"]
_COMPARED = [*KEYS, *PAIR, "n_condition", "n_control", "difference", "ci_low", "ci_high", "p_value", "p_adjusted"]
_LEAST_SPOTS = 30
_FLOOR = 1e-4
_RIM_PART = 0.4
_BALANCING_ROUNDS = 30


@dataclass(frozen=True)
class Neighbours:
    """Each table is sections x ordered pairs of types, with NaN where a section cannot tell."""

    enrichment: pd.DataFrame  # log2 of the neighbour's share next to the type, over its share in the whole section
    balanced: pd.DataFrame  # the enrichment, had every section the same amounts of the types
    at_rim: pd.DataFrame  # the p-value of the neighbour's lying round the type's patches
    mingled: pd.DataFrame  # and of its lying among the type

    @classmethod
    def measure(
        cls, cells: np.ndarray, coordinates: np.ndarray, sections: Mapping[str, slice], types: list[str]
    ) -> Self:
        means = np.array([_shares(cells[rows]).mean(axis=0) for rows in sections.values()])
        usual, is_pair = stats.gmean(means + _FLOOR), ~np.eye(len(types), dtype=bool)
        each = in_threads(lambda rows: _section(cells[rows], coordinates[rows], usual)[:, is_pair], sections.values())
        found = np.array(list(each))
        pairs = pd.MultiIndex.from_product([types, types], names=PAIR)[is_pair.ravel()]
        return cls(*(pd.DataFrame(values, list(sections), pairs) for values in found.swapaxes(0, 1)))

    @property
    def p_value(self) -> pd.DataFrame:
        return _clearest(self.enrichment, self.at_rim, self.mingled)

    def by_section(self) -> pd.DataFrame:
        sections, pairs = self.enrichment.index, self.enrichment.columns
        return pd.DataFrame(
            {
                "section": sections.astype("category").repeat(len(pairs)),
                **{key: np.tile(pairs.get_level_values(key), len(sections)) for key in PAIR},
                "enrichment": self.enrichment.to_numpy().ravel(),
                "p_value": self.p_value.to_numpy().ravel(),
            }
        )

    def over_donors(self, donors: pd.Series) -> pd.DataFrame:
        """A row for each pair. A donor's sections count as one, and donors that disagree weaken the evidence."""

        def combined(p_values: pd.DataFrame) -> pd.DataFrame:
            scores = p_values.clip(1e-15, 0.999).apply(stats.norm.isf, axis=1, raw=True).groupby(donors).mean()
            score = scores.mean() * np.sqrt(scores.count()) / scores.std().fillna(1).clip(lower=1)
            return pd.DataFrame([stats.norm.sf(score)], columns=score.index)

        by_donor = self.enrichment.groupby(donors).mean()
        p_values = _clearest(by_donor.mean().to_frame().T, combined(self.at_rim), combined(self.mingled)).to_numpy()[0]
        return self.enrichment.columns.to_frame(index=False).assign(
            enrichment=by_donor.mean().to_numpy(),
            n_replicates=by_donor.count().to_numpy(),
            p_value=p_values,
            p_adjusted=adjusted(p_values),
        )

    def between(self, contrasts: list[Contrast]) -> pd.DataFrame:
        """A row for each contrast and pair: the difference in enrichment."""
        return join_adjusted(self._differences(contrasts), _COMPARED)

    def _differences(self, contrasts: list[Contrast]) -> Iterator[tuple[Contrast, pd.DataFrame]]:
        measured = self.enrichment.index[self.enrichment.notna().any(axis=1)]
        for contrast in (each.among(measured) for each in contrasts):
            complete = self.enrichment.loc[contrast.used.index].notna().all().to_numpy()
            if contrast.refusal or not complete.any():
                continue
            plain, balanced = (
                fit_effects(contrast, contrast.samples(table.loc[:, complete]))
                for table in (self.enrichment, self.balanced)
            )
            # More of a type also changes the enrichments. A new arrangement is what shows in both.
            p_values = np.where(plain.size * balanced.size < 0, 1, np.maximum(plain.p_value, balanced.p_value))
            table = self.enrichment.columns[complete].to_frame(index=False)
            table[["n_condition", "n_control"]] = contrast.sizes
            low, high = plain.size - plain.margin, plain.size + plain.margin
            yield contrast, table.assign(difference=plain.size, ci_low=low, ci_high=high, p_value=p_values)


def _clearest(enrichment: pd.DataFrame, at_rim: pd.DataFrame, mingled: pd.DataFrame) -> pd.DataFrame:
    """One p-value from three views of a pair: either type's rim, and their mingling. They share the error rate."""
    of_other_rim = at_rim.loc[:, at_rim.columns.swaplevel()].to_numpy()
    smallest = np.minimum(np.minimum(at_rim, of_other_rim) / _RIM_PART, mingled / (1 - 2 * _RIM_PART))
    return smallest.clip(upper=1).mask(enrichment <= 0, 1)


def _section(cells: np.ndarray, coordinates: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The four measures of `Neighbours`, each types x types."""
    touching = touching_spots(coordinates)
    kept = touching.getnnz(axis=1) > 0
    if kept.sum() < _LEAST_SPOTS:
        return np.full((4, len(usual), len(usual)), np.nan)
    touching, cells, maps = touching[kept][:, kept], cells[kept].astype(float), SlidingMaps(coordinates[kept])
    shares = _shares(cells)

    def tested(amounts: np.ndarray) -> np.ndarray:
        return maps.p_values(np.hstack([np.subtract(*_weights(amounts, touching)), touching @ amounts]), amounts)

    # Shares rise together wherever a third type is missing, and cells wherever the tissue is dense. Both must agree.
    p_values = np.split(np.maximum(*in_threads(tested, (shares, cells))), 2)
    measures = _enrichment(shares, touching), _enrichment(_balanced(shares, usual), touching), *p_values
    varies = np.ptp(shares, axis=0) > 1e-6
    return np.where(np.outer(varies, varies), measures, np.nan)


def _weights(amounts: np.ndarray, touching: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
    """Spots x types, for the mean next to a type and for the mean anywhere.

    Only spots that hold little of the type count: the inside of a patch says nothing of what surrounds it.
    """
    where_it_lives = (amounts**2).sum(axis=0) / amounts.sum(axis=0).clip(1e-30)
    room = np.square(np.square((1 - amounts / where_it_lives.clip(1e-30)).clip(0)))
    beside = room * (touching @ amounts)
    return beside / beside.sum(axis=0).clip(1e-30), room / room.sum(axis=0).clip(1e-30)


def _enrichment(shares: np.ndarray, touching: sparse.csr_matrix) -> np.ndarray:
    beside, anywhere = _weights(shares, touching)
    return np.log2((beside.T @ shares + _FLOOR) / (anywhere.T @ shares + _FLOOR))


def _balanced(shares: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """With each type multiplied by the factor that gives the section the wanted composition."""
    factors = np.ones(len(wanted))
    for _ in range(_BALANCING_ROUNDS):
        factors = wanted / ((1 / (shares @ factors)) @ shares).clip(1e-30)
        factors /= factors.max()
    return _shares(shares * factors)


def _shares(amounts: np.ndarray) -> np.ndarray:
    return amounts / amounts.sum(axis=1, keepdims=True).clip(1e-30)

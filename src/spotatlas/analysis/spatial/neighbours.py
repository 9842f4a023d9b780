"""Which types lie next to which: in each section, over all donors, and between conditions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse, stats

from spotatlas.analysis.contrasts import KEYS, Contrast
from spotatlas.analysis.limits import LEAST_ENRICHMENT
from spotatlas.analysis.linear_fits import FOR_POWER, adjusted, fit_effects, join_adjusted
from spotatlas.analysis.spatial.adjacency import touching_spots
from spotatlas.analysis.spatial.sliding import SlidingMaps
from spotatlas.core.threads import in_threads
from spotatlas.model.tuned.likelihood import shares_of

PAIR = ["cell_type", "neighbour"]
_COMPARED = [*KEYS, *PAIR, "n_condition", "n_control", "difference", "ci_low", "ci_high", "p_value", "p_adjusted"]
_COMPARED += FOR_POWER
_LEAST = np.log2(LEAST_ENRICHMENT)
_LEAST_SPOTS = 30
_FLOOR = 1e-4
_RIM_PART = 0.4
_BALANCING_ROUNDS = 30


@dataclass(frozen=True)
class Neighbours:
    """Each table is sections x ordered pairs of types, with NaN where a section cannot tell."""

    enrichment: pd.DataFrame  # log2 of the neighbour's share next to the type, over its share in the whole section
    balanced: pd.DataFrame  # the enrichment, had every section the same amounts of the types
    by_leak: pd.DataFrame  # the enrichment that the two would get by being taken for each other
    at_rim: pd.DataFrame  # the p-value of the neighbour's lying round the type's patches
    mingled: pd.DataFrame  # and of its lying among the type

    @classmethod
    def measure(
        cls,
        cells: Mapping[str, np.ndarray],
        coordinates: Mapping[str, np.ndarray],
        types: list[str],
        self_test: pd.DataFrame | None = None,
    ) -> Self:
        """The first two have each section's spots."""
        usual = stats.gmean(np.array([shares_of(own).mean(axis=0) for own in cells.values()]) + _FLOOR)
        leaks, is_pair = _leaks(self_test, types), ~np.eye(len(types), dtype=bool)
        each = in_threads(lambda name: _section(cells[name], coordinates[name], usual, leaks)[:, is_pair], cells)
        pairs = pd.MultiIndex.from_product([types, types], names=PAIR)[is_pair.ravel()]
        return cls(*(pd.DataFrame(values, list(cells), pairs) for values in np.array(list(each)).swapaxes(0, 1)))

    @property
    def p_value(self) -> pd.DataFrame:
        return _clearest(self.enrichment, self.by_leak, self.at_rim, self.mingled)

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
        enrichment, by_leak = (each.mean().to_frame().T for each in (by_donor, self.by_leak.groupby(donors).mean()))
        p_values = _clearest(enrichment, by_leak, combined(self.at_rim), combined(self.mingled)).to_numpy()[0]
        return self.enrichment.columns.to_frame(index=False).assign(
            enrichment=by_donor.mean().to_numpy(),
            n_replicates=by_donor.count().to_numpy(),
            p_value=p_values,
            p_adjusted=adjusted(p_values),
            from_confusion=by_leak.to_numpy()[0],
            error=by_donor.sem().to_numpy(),
            degrees=by_donor.count().to_numpy() - 1,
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
            # More of a type also changes the enrichments, and so does a leak. A new arrangement is what shows in all.
            views = self.enrichment, self.balanced, self.enrichment - self.by_leak
            plain, *_ = effects = [fit_effects(contrast, contrast.samples(view.loc[:, complete])) for view in views]
            p_values = reduce(
                np.maximum, (np.where(own.size * plain.size < 0, 1, own.p_beyond(_LEAST)) for own in effects)
            )
            table = self.enrichment.columns[complete].to_frame(index=False)
            table[["n_condition", "n_control"]] = contrast.sizes
            table = table.assign(ci_low=plain.size - plain.margin, ci_high=plain.size + plain.margin, p_value=p_values)
            yield contrast, table.assign(difference=plain.size, error=plain.error, degrees=plain.degrees)


def _leaks(self_test: pd.DataFrame | None, types: list[str]) -> np.ndarray:
    """Types x types: the most of one's cells that may be taken for the other's. The self-test has each one's worst."""
    if self_test is None:
        return np.zeros((len(types), len(types)))
    worst = self_test.groupby("cell_type", observed=True)["confusion"].max().reindex(types).fillna(0).clip(0, 1)
    return np.minimum.outer(worst.to_numpy(), worst.to_numpy())


def _clearest(
    enrichment: pd.DataFrame, by_leak: pd.DataFrame, at_rim: pd.DataFrame, mingled: pd.DataFrame
) -> pd.DataFrame:
    """One p-value from three views of a pair: either type's rim, and their mingling. They share the error rate."""
    of_other_rim = at_rim.loc[:, at_rim.columns.swaplevel()].to_numpy()
    smallest = np.minimum(np.minimum(at_rim, of_other_rim) / _RIM_PART, mingled / (1 - 2 * _RIM_PART))
    return smallest.clip(upper=1).mask(enrichment <= _LEAST + by_leak, 1)


def _section(cells: np.ndarray, coordinates: np.ndarray, usual: np.ndarray, leaks: np.ndarray) -> np.ndarray:
    """The five measures of `Neighbours`, each types x types."""
    touching = touching_spots(coordinates)
    kept = touching.getnnz(axis=1) > 0
    if kept.sum() < _LEAST_SPOTS:
        return np.full((5, len(usual), len(usual)), np.nan)
    touching, cells, maps = touching[kept][:, kept], cells[kept].astype(float), SlidingMaps(coordinates[kept])
    shares = shares_of(cells)
    near, anywhere = _means(shares, touching)
    enrichment, by_leak = np.log2(near / anywhere), _by_leak(near, anywhere, shares.mean(axis=0), leaks)
    # Only what the leak and the smallest fold that matters leave of an enrichment counts as evidence.
    excess = np.tile(1 - (_LEAST + by_leak) / enrichment.clip(_LEAST / 2), (2, 1))

    def tested(amounts: np.ndarray) -> np.ndarray:
        maps_of_types = np.hstack([np.subtract(*_weights(amounts, touching)), touching @ amounts])
        return maps.p_values(maps_of_types, amounts, excess)

    # Shares rise together wherever a third type is missing, and cells wherever the tissue is dense. Both must agree.
    p_values = np.split(np.maximum(*in_threads(tested, (shares, cells))), 2)
    measures = enrichment, np.log2(np.divide(*_means(_balanced(shares, usual), touching))), by_leak, *p_values
    varies = np.ptp(shares, axis=0) > 1e-6
    return np.where(np.outer(varies, varies), measures, np.nan)


def _by_leak(near: np.ndarray, anywhere: np.ndarray, amounts: np.ndarray, leaks: np.ndarray) -> np.ndarray:
    """A type lies next to itself, and so also next to any type that some of its cells are taken for."""
    own_excess, own_fold = np.diag(near - anywhere).clip(0), np.diag(near / anywhere).clip(1)
    of_the_type = leaks * own_excess[:, None] / anywhere
    of_the_neighbour = (leaks * amounts / (amounts[:, None] + _FLOOR)).clip(max=1) * (own_fold - 1)
    return np.log2(1 + of_the_type + of_the_neighbour)


def _weights(amounts: np.ndarray, touching: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
    """Spots x types, for the mean next to a type and for the mean anywhere.

    Only spots that hold little of the type count: the inside of a patch says nothing of what surrounds it.
    """
    where_it_lives = (amounts**2).sum(axis=0) / amounts.sum(axis=0).clip(1e-30)
    room = np.square(np.square((1 - amounts / where_it_lives.clip(1e-30)).clip(0)))
    beside = room * (touching @ amounts)
    return beside / beside.sum(axis=0).clip(1e-30), room / room.sum(axis=0).clip(1e-30)


def _means(shares: np.ndarray, touching: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
    """Types x types: the column's share next to the row's type, and anywhere."""
    beside, anywhere = _weights(shares, touching)
    return beside.T @ shares + _FLOOR, anywhere.T @ shares + _FLOOR


def _balanced(shares: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """With each type multiplied by the factor that gives the section the wanted composition."""
    factors = np.ones(len(wanted))
    for _ in range(_BALANCING_ROUNDS):
        factors = wanted / ((1 / (shares @ factors).clip(1e-30)) @ shares).clip(1e-30)
        factors /= factors.max()
    return shares_of(shares * factors)

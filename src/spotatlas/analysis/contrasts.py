"""One comparison: its sections, its replicates, and the linear model over them. Every test shares this."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from spotatlas.core.messages import counted, listing

LEAST_REPLICATES = 2
KEYS = ["column", "assay", "condition", "control"]
_FULLY = 1 - 1e-8


@dataclass(frozen=True, eq=False)
class Contrast:
    """Sections are averaged into samples, one for each donor and level. A replicate is a sample or, if the contrast
    is paired, a donor's change between its samples."""

    column: str
    assay: str
    condition: str
    control: str
    unit: str
    is_trend: bool
    is_paired: bool
    given: pd.DataFrame  # by section: `donor`, and `level`, from 0 in the control to 1 in the condition
    covariates: dict[str, pd.DataFrame]  # by section: a number, or a column of 0 and 1 for each category
    withheld: str | None = None  # why it gets shares but no p-value

    def among(self, sections: Iterable[str]) -> Self:
        is_kept = self.given.index.isin(sections)
        return self if is_kept.all() else replace(self, given=self.given[is_kept])

    def over(self, areas: pd.Series) -> Self:
        """The same comparison of parts of the sections. `areas` gives each part's section."""
        areas = areas[areas.isin(self.given.index)]
        covariates = {name: terms.loc[areas].set_axis(areas.index) for name, terms in self.covariates.items()}
        return replace(self, given=self.given.loc[areas].set_axis(areas.index), covariates=covariates)

    @property
    def keys(self) -> dict[str, str]:
        return {key: getattr(self, key) for key in KEYS}

    def rows_in(self, table: pd.DataFrame) -> np.ndarray:
        """A mask, of a table that has `KEYS`."""
        return (table[KEYS] == list(self.keys.values())).all(axis=1).to_numpy()

    @cached_property
    def used(self) -> pd.DataFrame:
        is_repeated = self.given.groupby("donor")["level"].transform("nunique") > 1
        return self.given[is_repeated == self.is_paired]

    @cached_property
    def members(self) -> np.ndarray:
        """Samples x used sections: 1 where the section belongs to the sample."""
        sample = self.used.groupby(["donor", "level"], sort=False).ngroup().to_numpy()
        return (np.unique(sample)[:, None] == sample).astype(float)

    @cached_property
    def levels(self) -> np.ndarray:
        """Of each sample."""
        return self.used.drop_duplicates()["level"].to_numpy(float)

    @property
    def sides(self) -> list[np.ndarray]:
        """Which samples are of the condition, and which of the control. In a trend, its upper and its lower part."""
        is_upper = self.levels > self.levels.mean()
        return [is_upper, ~is_upper]

    @cached_property
    def to_replicates(self) -> np.ndarray:
        """Replicates x samples. A donor's change is its slope, which for two levels is their difference."""
        if not self.is_paired:
            return np.eye(len(self.levels))
        own = pd.get_dummies(self.used.drop_duplicates()["donor"], dtype=float).to_numpy().T
        centred = own * (self.levels - (own @ self.levels / own.sum(axis=1))[:, None])
        return centred / (centred**2).sum(axis=1, keepdims=True)

    def samples(self, by_section: pd.DataFrame) -> np.ndarray:
        return self.members @ by_section.loc[self.used.index].to_numpy(float) / self.members.sum(axis=1, keepdims=True)

    @cached_property
    def predictors(self) -> np.ndarray:
        """Replicates x terms. The first term is the effect."""
        return np.column_stack([self._effect, self._nuisance(self.covariates)])

    @property
    def sizes(self) -> tuple[int, int]:
        """The replicates of the condition and of the control. In a trend, each counts for both."""
        if self.is_trend:
            return (self.used["donor"].nunique(),) * 2
        return int((self.levels == 1).sum()), int((self.levels == 0).sum())

    @cached_property
    def test(self) -> str:
        if self.is_trend or self.predictors.shape[1] > (1 if self.is_paired else 2):
            return "paired regression t" if self.is_paired else "regression t"
        return "paired t" if self.is_paired else "Welch's t"

    def overlap(self, covariates: Iterable[str]) -> float:
        """The share of the condition's variation that these covariates explain."""
        left, whole = (self._unexplained(names) for names in (covariates, []))
        return 1 - left / whole

    @cached_property
    def refusal(self) -> str | None:
        if min(self.sizes) < LEAST_REPLICATES or np.ptp(self.levels) == 0:
            return (
                f"Not tested: there are no replicates. It takes at least {LEAST_REPLICATES} independent values of "
                f"'{self.unit}' on each side, within one assay; there are {self.sizes[0]} and {self.sizes[1]}. "
                f"{self.left_out or ''}"
            ).strip()
        confounded = [name for name in self.covariates if self.overlap([name]) > _FULLY]
        n_replicates, n_terms = self.predictors.shape
        if not confounded and n_replicates <= n_terms:
            return f"Not tested: {counted(n_replicates, 'replicate')} are too few for a model with {n_terms} terms."
        if confounded or self.overlap(self.covariates) > _FULLY:
            return (
                f"Not tested: '{self.column}' is confounded with {listing(confounded or self.covariates)}, so their "
                "effects cannot be told apart."
            )
        return None

    @property
    def left_out(self) -> str | None:
        n_donors = self.given["donor"].nunique() - self.used["donor"].nunique()
        where = "one side only" if self.is_paired else "both sides"
        return f"Left out: {counted(n_donors, 'replicate')} on {where}." if n_donors else None

    @property
    def _effect(self) -> np.ndarray:
        return self.to_replicates @ self.levels

    def _nuisance(self, covariates: Iterable[str]) -> np.ndarray:
        """An orthonormal basis, so that a covariate that pairing or another covariate accounts for costs nothing."""
        terms = [np.ones((len(self.levels), 1)), *(self.samples(self.covariates[name]) for name in covariates)]
        vectors, lengths, _ = np.linalg.svd(self.to_replicates @ np.hstack(terms), full_matrices=False)
        return vectors[:, lengths > 1e-8]

    def _unexplained(self, covariates: Iterable[str]) -> float:
        basis = self._nuisance(covariates)
        return float(np.sum((self._effect - basis @ (basis.T @ self._effect)) ** 2))

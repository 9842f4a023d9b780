"""Spots whose cells are known, made of the reference's cells to be like the tissue's, and fitted as those are.

This is the model's prior on a spot: what the read-out believes is what is simulated here.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from spotatlas.model.likeness import ALIKE, signature_distances
from spotatlas.model.tuned.genes import TissueFit
from spotatlas.model.tuned.likelihood import Hold, shares_of, sums_along
from spotatlas.model.tuned.parameters import SpotModel
from spotatlas.model.tuned.read_out import FittedSpots
from spotatlas.model.tuned.states import States

FOLDS = 4
_SPREAD_OF_SIZES, _CELLS_OF_A_SIGNATURE = 0.4, 40  # where there are no cells to show it
_RAW_NOISE = 0.12  # of a cell's own counting noise in a spot, over that of the spot


@dataclass(frozen=True)
class Recipe:
    """What some spots are made of."""

    cells: np.ndarray  # spots x types
    inside: np.ndarray  # the same, with each cell weighted by how much of it lies within the spot
    depth: np.ndarray
    unknown: np.ndarray  # spots x free components: their share of the counts
    ambient: np.ndarray  # the share of each spot's counts that is the tissue's average


@dataclass(frozen=True)
class Simulator:
    states: States
    fit: TissueFit
    model: SpotModel
    hold: Hold

    def run(self, recipe: Recipe, rng: np.random.Generator, *, n_tissues: int, distance: float) -> FittedSpots:
        """The spots come from `n_tissues` donors, each of which is `distance` from the reference in its own way."""
        parts = np.array_split(np.arange(len(recipe.cells)), n_tissues)
        counts = np.empty((len(recipe.cells), self.model.owners.shape[1]), np.float32)
        for fold in range(min(FOLDS, n_tissues)):
            own = parts[fold::FOLDS]
            made = sparse.vstack([self._draw(recipe, rows, fold, distance, rng) for rows in own], "csr")
            profiles = self._profiles_without[fold]
            signal = self.hold(made).solve(self.model.likelihood._replace(profiles=profiles))
            counts[np.concatenate(own)] = signal @ self.model.owners
        return self.model.fitted_spots(counts)

    def _draw(
        self, recipe: Recipe, rows: np.ndarray, fold: int, distance: float, rng: np.random.Generator
    ) -> sparse.csr_matrix:
        cells, depth, unknown = recipe.cells[rows], recipe.depth[rows, None], recipe.unknown[rows]
        n_types, pool = cells.shape[1], self._pools[fold]
        cell_type, n_of_type = self._cell_type[pool], np.bincount(self._cell_type[pool], minlength=n_types)
        spot, kind = np.divmod(np.repeat(np.arange(cells.size), cells.ravel()), n_types)
        nth = (n_of_type.cumsum() - n_of_type)[kind] + rng.integers(n_of_type[kind])
        used, nth = np.unique(nth, return_inverse=True)

        level = self.model.counts_per_cell * rng.lognormal(0, 0.4 * distance + 0.1 * bool(distance), cells.shape)
        level *= recipe.inside[rows] / cells.clip(1)
        weights = self._sizes[pool[used]][nth] * level[spot, kind]
        members = sparse.csr_matrix((weights.astype(np.float32), (spot, nth)), (len(cells), len(used)))
        profiles = self._cell_profiles(pool[used], depth.mean() / cells.sum(axis=1).mean())
        profiles *= self._changes(cells.mean(axis=0), distance, rng)[cell_type[used]]
        rates = shares_of(members @ profiles)

        rates *= 1 - unknown.sum(axis=1, keepdims=True)
        rates += unknown @ self.model.likelihood.profiles[len(self.states.owner) :]
        rates += recipe.ambient[rows, None].astype(np.float32) * (self.fit.bulk - rates)
        return sparse.csr_matrix(rng.poisson(rates.clip(0) * depth).astype(np.float32))

    def _changes(self, usual_cells: np.ndarray, distance: float, rng: np.random.Generator) -> np.ndarray:
        """Types x genes. A change that all types share is left out, as the genes' factors would take it up."""
        changes = np.exp(np.float32(distance) * rng.standard_normal(self.type_profiles.shape, np.float32))
        parts = (usual_cells * self.model.counts_per_cell).astype(np.float32)[:, None] * self.type_profiles + 1e-20
        return changes * (parts.sum(axis=0) / (parts * changes).sum(axis=0))

    def _cell_profiles(self, cells: np.ndarray, counts_per_cell: float) -> np.ndarray:
        """A cell that is shallower than a spot needs is blended with its state, or its noise would be too large."""
        profiles = self._state_profiles[self._state[cells]]
        if self.states.cells is not None:
            raw, totals = self._raw_cells
            own = min(1, (_RAW_NOISE * raw.sum() / raw.shape[0] / counts_per_cell) ** 0.5)
            profiles = own * raw[cells].toarray() / totals[cells, None] + (1 - own) * profiles
        usual = (self.fit.known * self.fit.platform).sum(axis=1)[self._state[cells], None]
        return (profiles * self.fit.platform / usual.clip(1e-20)).astype(np.float32)

    @cached_property
    def type_profiles(self) -> np.ndarray:
        states = np.eye(self.states.owner.max() + 1, dtype=np.float32)[self.states.owner].T
        return shares_of(states @ self.model.likelihood.profiles[: len(self.states.owner)])

    @cached_property
    def _state_profiles(self) -> np.ndarray:
        """Without cells, what parts two signatures that are alike may be only noise, so both get their mean."""
        if self.states.cells is not None:
            return self.fit.known
        alike = (signature_distances(self.states.profiles) < ALIKE) | np.eye(len(self.states.owner), dtype=bool)
        return shares_of(alike.astype(np.float32)) @ self.fit.known

    @cached_property
    def _raw_cells(self) -> tuple[sparse.csr_matrix, np.ndarray]:
        """Those of a type that has no cell with counts are its signature."""
        assert self.states.cells is not None
        lacking = self._state[self.states.cells.shape[0] :]
        cells = sparse.vstack([self.states.cells, sparse.csr_matrix(self.states.profiles[lacking])], "csr")
        return cells[:, self.model.genes], sums_along(cells, 1).clip(1e-9)

    @cached_property
    def _state(self) -> np.ndarray:
        if self.states.cells is None:
            return np.repeat(np.arange(len(self.states.owner)), _CELLS_OF_A_SIGNATURE)
        return np.append(
            self.states.state_of_cell, np.setdiff1d(range(len(self.states.owner)), self.states.state_of_cell)
        ).astype(int)

    @cached_property
    def _cell_type(self) -> np.ndarray:
        return self.states.owner[self._state]

    @cached_property
    def _sizes(self) -> np.ndarray:
        """Of each cell, over its type's mean."""
        if self.states.cells is None:
            return np.random.default_rng(0).lognormal(0, _SPREAD_OF_SIZES, len(self._state))
        totals = self._raw_cells[1]
        return totals / (np.bincount(self._cell_type, totals) / np.bincount(self._cell_type))[self._cell_type]

    @cached_property
    def _fold(self) -> np.ndarray:
        return np.argsort(np.argsort(self._state, kind="stable")) % FOLDS

    @cached_property
    def _pools(self) -> list[np.ndarray]:
        """For each fold, its cells in order of type. A type that has none there lends all its own."""
        order, pools = np.argsort(self._cell_type, kind="stable"), []
        for fold in range(FOLDS):
            is_own = self._fold == fold
            pools.append(order[(is_own | ~np.isin(self._cell_type, self._cell_type[is_own]))[order]])
        return pools

    @cached_property
    def _profiles_without(self) -> list[np.ndarray]:
        """For each fold, so that no cell is fitted with a profile that it helped to make."""
        profiles = self.model.likelihood.profiles
        if self.states.cells is None:
            return [profiles] * FOLDS
        folds = self._fold[: self.states.cells.shape[0]]
        known = (self.states.without(folds == fold)[:, self.model.genes] * self.fit.platform for fold in range(FOLDS))
        return [np.vstack([shares_of(each), profiles[len(each) :]]).astype(np.float32) for each in known]

"""What simulated spots are used for: to train the read-out, and to test the fit."""

from dataclasses import replace

import numpy as np

from spotatlas.model.known_mixtures import known_mixtures
from spotatlas.model.likeness import ALIKE, signature_distances
from spotatlas.model.tuned.likelihood import shares_of
from spotatlas.model.tuned.read_out import FittedSpots, ReadOut
from spotatlas.model.tuned.simulation import FOLDS, Recipe, Simulator
from spotatlas.model.tuned.stray import sureness, type_floor, without_floor

_TISSUES, _MOST_SPOTS, _LEAST_SPOTS, _SIMULATED_COUNTS = 20, 4000, 1600, 2e7
_FEW_CELLS, _MANY_CELLS = 8, 30  # a spot of more cells than that is as good as a smooth mixture
_LEFT_AMBIENT, _AMBIENT_PER_FLOOR = 0.03, 2  # the more stray RNA is taken out, the more may be left
_STRAYS = 0.03  # of cells, that are of any type whatever their niche
_DISTANCE_PER_SPREAD = 0.25  # how far a gene may be off in one type, for the spread of the genes' factors
_MOST_TRUST = 0.8  # the network alone makes bins too pure, and their maps follow the truth less well
_DISPUTED_LEVEL, _DISPUTED_LABELS, _CLOSE_TYPES = 0.2, 0.32, 0.05
_RIVALRY = 6  # the power of the distance by which a nearer type gets more of the disputed cells


def train_read_out(
    simulator: Simulator, signal: np.ndarray, cells_per_spot: float, least_cells: float, rng: np.random.Generator
) -> ReadOut:
    """`signal` is that of a sample of the tissue's spots.

    A pilot shows how much the fit itself blurs spots and favours types. The tissue's spots are then taken to hold as
    many cells as make the simulated ones as mixed as they are, though no fewer than a small `cells_per_spot`,
    or than `least_cells`.
    """
    model, spread = simulator.model, simulator.fit.platform_spread()
    real = model.fitted_spots(signal @ model.owners)
    floor = type_floor(real.shares, least_cells)
    shares = without_floor(real.shares, floor)
    most_ambient = min(_LEFT_AMBIENT + _AMBIENT_PER_FLOOR * floor.sum(), 0.7)
    is_unknown = model.owners[len(simulator.states.owner) :, model.n_types :].sum(axis=1)
    unknown = shares_of(signal)[:, len(simulator.states.owner) :] * is_unknown
    depth, distance = signal.sum(axis=1), _DISTANCE_PER_SPREAD * spread

    def simulate(niches: np.ndarray, n_cells: np.ndarray, n_tissues: int) -> tuple[FittedSpots, np.ndarray]:
        rows = rng.integers(len(niches), size=len(n_cells))
        strays = rng.dirichlet(np.full(model.n_types, 0.3), len(rows))
        cells = rng.multinomial(n_cells, shares_of((1 - _STRAYS) * niches[rows] + _STRAYS * strays))
        # The smaller a spot, the more of its cells lie partly outside it.
        inside = rng.gamma(cells * n_cells[:, None]) / n_cells[:, None]
        recipe = Recipe(
            cells,
            inside,
            rng.choice(depth, len(rows)).clip(1),
            unknown[rows].astype(np.float32),
            most_ambient * rng.random(len(rows)) ** 2,
        )
        return simulator.run(recipe, rng, n_tissues=n_tissues, distance=distance), shares_of(inside)

    n_spots = int(np.clip(_SIMULATED_COUNTS / len(model.genes), _LEAST_SPOTS, _MOST_SPOTS))
    fewest = max(np.clip(cells_per_spot, 1, _FEW_CELLS), least_cells)
    many = max(_MANY_CELLS, 3 * fewest)
    n_cells = np.exp(rng.uniform(np.log(fewest / 2), np.log(many), n_spots // 4)).astype(int).clip(1)
    pilot, truth = simulate(shares, n_cells, FOLDS)
    slope, intercept = np.polyfit(1 / n_cells, _purity(pilot.shares), 1)
    most = 1 / np.clip((_purity(shares).mean() - intercept) / max(slope, 1e-6), 1 / many, 1 / fewest)
    niches = shares_of(shares * (truth.mean(axis=0) + 0.003) / (pilot.shares.mean(axis=0) + 0.003))

    usual = fewest * (most / fewest) ** rng.random(n_spots)
    spots, truth = simulate(niches, 1 + rng.poisson((usual - 0.85) * rng.gamma(8, 1 / 8, n_spots)), _TISSUES)
    doubt = spread * (1 - simulator.fit.closeness(simulator.states.owner))
    disputed = _disputed(truth, simulator.type_profiles, doubt, rng)
    network = ReadOut.train(spots, truth.astype(np.float32), disputed, rng)
    likeness = sureness(len(signal)) / (1 + spread**2)  # few spots, or a far reference, simulate less well
    return replace(network, trust=np.asarray(network.trust * min(likeness, _MOST_TRUST), np.float32))


def self_test_spots(simulator: Simulator, depth: float, cells_per_spot: float, seed: int) -> dict[str, np.ndarray]:
    """Even mixtures of the reference's own cells, without the read-out, which expects the tissue's mixtures."""
    rng, states, model = np.random.default_rng([seed, 13]), simulator.states, simulator.model
    cells = known_mixtures(model.n_types, cells_per_spot, rng)
    no_unknown = np.zeros((len(cells), len(model.owners) - len(states.owner)), np.float32)
    found = simulator.run(
        Recipe(cells, cells, np.full(len(cells), depth), no_unknown, np.zeros(len(cells))),
        rng,
        n_tissues=FOLDS,
        distance=0,
    )
    return {
        "test_truth": shares_of(cells),
        "test_found": found.shares,
        "test_depth": found.depth.mean(),
        "test_reference_cells": np.bincount(states.owner[states.state_of_cell], minlength=model.n_types),
    }


def _purity(shares: np.ndarray) -> np.ndarray:
    """Simpson's index: the chance that two cells of a spot are of one type."""
    return (shares**2).sum(axis=1)


def _disputed(truth: np.ndarray, profiles: np.ndarray, doubt: float, rng: np.random.Generator) -> np.ndarray:
    """The truth as another study might tell it: with other sizes of cells, and another line between close types.

    No count can show either, so they widen the bounds, the more so the further the reference is from the tissue.
    """
    distances = signature_distances(profiles) + np.eye(len(profiles))
    chance = _DISPUTED_LABELS * min(1, 2 * doubt) / (1 + distances.min(axis=1) / _CLOSE_TYPES)
    spot, kind = np.nonzero(rng.random(truth.shape) < chance)
    rival = rng.multinomial(1, shares_of((distances + ALIKE) ** -_RIVALRY)[kind]).argmax(axis=1)
    relabelled, moved = truth.copy(), truth[spot, kind] * rng.random(len(spot))
    relabelled[spot, kind] -= moved
    np.add.at(relabelled, (spot, rival), moved)
    return shares_of(relabelled * rng.lognormal(0, _DISPUTED_LEVEL * doubt, truth.shape))

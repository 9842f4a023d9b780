"""Populations that the reference lacks.

Free components are fitted beside the reference's states. Each is then compared with what the reference alone makes of
it. A type is believed to be part of a component only as far as its own markers are there. So a component is a state of
known types, a population that no type vouches for, or in between, as a tumour is beside healthy epithelium.
"""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from spotatlas.model.tuned.genes import TissueFit
from spotatlas.model.tuned.likelihood import Hold, Likelihood, Spots, shares_of, sums_along
from spotatlas.model.tuned.states import NO_SHARE

LEAST_SPOTS, _SPOTS_PER_CANDIDATE = 50, 100
MOST_CANDIDATES, _MOST_SEEDING_SPOTS = 8, 3000
_STEPS, _STIFF_STEPS = 24, 6  # at first the genes' factors are held, or they would hide what is missing
_MARKERS, _LEAST_MARKERS = 25, 3
_MARKERS_OF_A_STATE = 0.55  # the level, over the expected one, that a type's markers reach in any state of it
_LEAST_FOREIGN, _WHOLLY_FOREIGN = 0.2, 0.6  # shares of a component that are no known type's; docs/reference.md has data
_MOSTLY, _LEAST_AGREEMENT = 0.6, 0.45
_OWN_FOLD, _CHANCE_GENES, _FOREIGN_PER_OWN_GENE, _FADING_SPREADS = 3, 2, 0.15, (0.5, 1)
_SLACK_COUNTS, _CHANCE_FOREIGN = 3, 0.06
_LEAST_PEAK, _PEAK_SPOTS = 0.4, 0.01  # cells make up much of some spots, which an artefact of the assay does not
SAME_POPULATION = 0.5  # the cosine between what is novel in two components


class Candidates(NamedTuple):
    """For each free component."""

    types: np.ndarray  # x types: the shares of its counts that belong to each
    unknown: np.ndarray  # x populations: the same for the unknown populations
    matters: np.ndarray  # it is partly unknown, and some component is mostly so
    novelty: np.ndarray  # x genes: what no mixture of known types could give
    taken_for: np.ndarray  # x types: the shares of its counts that each would get, were it not set apart


class _Seen(NamedTuple):
    """Free profiles, and the counts that each rests on."""

    profiles: np.ndarray
    n_counts: np.ndarray

    @property
    def slack(self) -> np.ndarray:
        """A component picks its own spots, so one of few counts strays further than their Poisson noise."""
        return _SLACK_COUNTS / self.n_counts

    def at_least(self, deviations: int) -> np.ndarray:
        return self.profiles - deviations * np.sqrt(self.profiles / self.n_counts) - self.slack


def with_candidates(spots: Spots, counts: sparse.csr_matrix, start: TissueFit) -> TissueFit:
    """Fit free components, which begin as the counts that the reference leaves over."""
    n_candidates = min(max(counts.shape[0] // _SPOTS_PER_CANDIDATE, 2), MOST_CANDIDATES, counts.shape[1] // 30)
    if not n_candidates or counts.shape[0] < LEAST_SPOTS:
        return start
    likelihood = start.likelihood()
    rows = np.linspace(0, counts.shape[0] - 1, min(counts.shape[0], _MOST_SEEDING_SPOTS)).astype(int)
    expected = spots.solve(likelihood)[rows] @ likelihood.profiles
    fit = start._replace(free=_seeds(counts[rows].toarray(), expected, start.bulk, max(n_candidates, 2)))
    for step in range(_STEPS):
        fit = fit.stepped(spots, rounds=3 if step else 6, stiffness=0.3 if step < _STIFF_STEPS else 0.02)
    return fit


def _seeds(counts: np.ndarray, expected: np.ndarray, bulk: np.ndarray, n_seeds: int) -> np.ndarray:
    """Half of each is a pattern of the surplus, and half the whole profile of the spots that show it most."""
    from sklearn.decomposition import NMF  # slow to import
    from sklearn.exceptions import ConvergenceWarning

    roots, noise = np.sqrt(counts.sum(axis=1, keepdims=True).clip(1)), np.sqrt(bulk + 1e-4)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # it is only a start
        patterns = NMF(n_seeds, init="nndsvda", max_iter=25, random_state=0)
        strength = patterns.fit_transform((counts - 1.5 * expected).clip(1e-9) / roots / noise) / roots
    peaks = np.argsort(-strength, axis=0)[: max(10, len(counts) // 30)]
    whole = shares_of(np.array([counts[rows].sum(axis=0) for rows in peaks.T]))
    return ((whole + shares_of(patterns.components_ * noise)) / 2 + 0.01 * bulk).astype(np.float32)


def judge(
    fit: TissueFit,
    plain: TissueFit,
    observed: sparse.csr_matrix,
    owner: np.ndarray,
    signatures: np.ndarray,
    resolution: float,
    hold: Hold,
) -> Candidates:
    """`plain` is the fit without free components. `signatures` has the genes of both. `resolution` is the share of
    those genes that one count makes in the reference's cells."""
    assert fit.signal is not None
    profiles, by_type = fit.likelihood().profiles, np.eye(len(signatures))[owner]
    counts = fit.signal * profiles.sum(axis=1)
    whole = _with_companions(shares_of(profiles), shares_of(counts), by_type)

    seen = _Seen(whole, counts[:, len(owner) :].sum(axis=0)[:, None].clip(1))
    markers = _markers(signatures, fit.bulk)
    taken, trust, novelty, mimicry = _mimicked(seen, plain.likelihood(), by_type, markers, hold)
    foreign, spread = _foreign(taken, trust, novelty), plain.platform_spread()
    # The plain fit's factors hide much of a missing type. But far from the reference, so much is off by chance that
    # what they hide can only add to a suspicion, and not raise one.
    unhidden = _mimicked(seen, plain._replace(platform=fit.platform).likelihood(), by_type, markers, hold)
    by_own_genes = _foreign_by_own_genes(seen, plain.known, resolution, spread)
    hidden = np.maximum(_foreign(*unhidden[:3]) - _CHANCE_FOREIGN, by_own_genes)
    near, far = _FADING_SPREADS
    weight = np.where(foreign > _LEAST_FOREIGN, (near / max(near, spread)) ** 2, np.interp(spread, [near, far], [1, 0]))
    foreign = np.maximum(foreign, weight * hidden)

    shares = shares_of(counts)[:, len(owner) :]
    is_cells = np.quantile(shares, 1 - _PEAK_SPOTS, axis=0) >= _LEAST_PEAK
    agreement = _agreement(fit, observed, hold)
    is_foreign = (agreement > _LEAST_AGREEMENT) & (foreign * agreement > _LEAST_FOREIGN)
    unknown = (is_cells & is_foreign) * np.minimum(foreign / _WHOLLY_FOREIGN, 1)
    found, directions = np.flatnonzero(unknown), np.sqrt(shares_of((whole - mimicry).clip(0)))
    n_found, population = connected_components(directions[found] @ directions[found].T > SAME_POPULATION)
    populations = np.zeros((len(whole), n_found))
    populations[found, population] = unknown[found]
    return Candidates(
        shares_of(taken * (trust**2 + 1e-9)) * (1 - unknown[:, None]),
        populations[:, np.argsort(-shares.mean(axis=0) @ populations)],
        (unknown > 0) & (unknown > _MOSTLY).any(),
        novelty + 1e-6 * whole,
        taken,
    )


def _agreement(fit: TissueFit, observed: sparse.csr_matrix, hold: Hold) -> np.ndarray:
    """The correlation between each free component's maps by two halves of the genes. Among shallow spots, a
    component can make any rare gene its own by picking the spots that have a count of it, but no other gene agrees."""
    by_level, depth = np.argsort(fit.bulk, kind="stable"), sums_along(observed, 1) + 1e-9
    maps = []
    for genes in (np.sort(by_level[::2]), np.sort(by_level[1::2])):
        half = fit.of_genes(genes).likelihood()
        shares = shares_of(hold(observed[:, genes]).solve(half) * half.profiles.sum(axis=1))[:, len(fit.known) :]
        maps.append((shares - np.average(shares, 0, depth)) * np.sqrt(depth)[:, None])
    return (maps[0] * maps[1]).sum(axis=0) / np.linalg.norm(maps, axis=1).prod(axis=0).clip(1e-20)


def _mimicked(
    seen: _Seen, likelihood: Likelihood, by_type: np.ndarray, markers: list[np.ndarray], hold: Hold
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """What the reference alone makes of each component: the share that each type takes, how far that type's markers
    bear it out, what is left over of each gene, and the profile of that mixture."""
    signal = hold(sparse.csr_matrix(seen.profiles * 5000)).solve(likelihood, rounds=60)
    mimicry = shares_of(signal @ likelihood.profiles) + 1e-7
    taken = shares_of(signal * likelihood.profiles.sum(axis=1)) @ by_type
    ratios = (seen.profiles + seen.slack) / (mimicry + seen.slack)
    levels = np.column_stack([_marker_level(ratios, own) for own in markers])
    return taken, np.minimum(levels / _MARKERS_OF_A_STATE, 1) ** 2, (seen.at_least(1) - 2 * mimicry).clip(0), mimicry


def _foreign(taken: np.ndarray, trust: np.ndarray, novelty: np.ndarray) -> np.ndarray:
    return (taken * (1 - trust)).sum(axis=1) + novelty.sum(axis=1)


def _foreign_by_own_genes(seen: _Seen, known: np.ndarray, resolution: float, spread: float) -> np.ndarray:
    """A type has genes of its own, which no state of the reference comes near. A few cells lack many by chance."""
    highest = np.maximum(shares_of(known).max(axis=0) + NO_SHARE, resolution)
    is_own = seen.at_least(2) > _OWN_FOLD * np.exp(2 * spread) * highest
    return _FOREIGN_PER_OWN_GENE * (is_own.sum(axis=1) - _CHANCE_GENES)


def _with_companions(profiles: np.ndarray, shares: np.ndarray, by_type: np.ndarray) -> np.ndarray:
    """The free profiles, each with the types that rise with it. A component may hold only what a state adds to its
    type, and would then seem to have no type's markers."""
    known, free = shares[:, : len(by_type)], shares[:, len(by_type) :]
    centred = free - free.mean(axis=0)
    slopes = (centred.T @ known @ by_type / (centred**2).sum(axis=0)[:, None].clip(1e-12)).clip(0)
    together = free.T @ known
    companions = together * ((slopes / (together @ by_type).clip(1e-12)) @ by_type.T)
    return shares_of(profiles[len(by_type) :] + companions @ profiles[: len(by_type)])


def _markers(signatures: np.ndarray, bulk: np.ndarray) -> list[np.ndarray]:
    """Against the two types that have most of a gene, so that a type with one close relative still has markers."""
    shares = shares_of(signatures) + 2e-5
    highest = np.sort(shares, axis=0)[-3:]
    rivals = (highest.sum(axis=0) - np.maximum(shares, highest[0])) / (len(highest) - 1)
    scores = np.log(shares / rivals).clip(0, 3) * (shares * bulk) ** 0.15 * (shares > 1.5 * rivals)
    return [np.argsort(-score, kind="stable")[: min(_MARKERS, np.count_nonzero(score))] for score in scores]


def _marker_level(ratios: np.ndarray, markers: np.ndarray) -> np.ndarray:
    """A type with too few markers cannot be refuted."""
    return np.minimum(ratios[:, markers], 1).mean(axis=1) if len(markers) >= _LEAST_MARKERS else np.ones(len(ratios))

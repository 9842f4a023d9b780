"""Which candidates are populations that the reference lacks.

Every candidate differs from the reference, as the tissue's states do, and by how much depends on the assay and the
patient. So each is judged against the others, among which a missing type stands out.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from spotatlas.model.tuned.candidates import antibody_pooling, with_candidates
from spotatlas.model.tuned.genes import TissueFit
from spotatlas.model.tuned.likelihood import Hold, shares_of, sums_along
from spotatlas.model.tuned.mimics import Profiles

SAME_POPULATION = 0.5  # the cosine between what is novel in two components
_LEAST_AGREEMENT, _SURE_SCORE = 0.45, 0.3
_CLOSE_SPREAD, _REFUTED_SHARE = 0.75, 0.15
_USUAL_DIFFERENCES = np.array([1.5, 2.1, 2.0])  # the lack, excess and own genes of a state, for want of peers


class Reference(NamedTuple):
    """In the genes that are searched."""

    types: np.ndarray  # x genes, as shares of all their counts
    by_type: np.ndarray  # states x types: 1 for a state's own
    is_antibody: np.ndarray
    resolution: float  # the share that one count makes in its cells


class Populations(NamedTuple):
    """The largest first."""

    search: TissueFit  # with all the candidates
    members: np.ndarray  # candidates x populations
    is_apart: np.ndarray  # for each candidate: all of its RNA is unknown. Without one, a population is only its novelty
    novelty: np.ndarray  # populations x genes: what no mixture of known types could give
    nearest_types: np.ndarray  # the type that would otherwise get most of it


class _Evidence(NamedTuple):
    """For each candidate."""

    lack: np.ndarray  # of genes that its mimic has. This and the next two are logs, less their median in its peers
    excess: np.ndarray
    own_genes: np.ndarray
    refuted: np.ndarray  # the share of it that goes to types whose markers it lacks
    agreement: np.ndarray
    share: np.ndarray  # of the tissue's RNA

    def score(self) -> np.ndarray:
        """Above 0 for a missing type. The weights are a logistic regression's: docs/method.md has its data."""
        profile = 3.8 * self.lack + self.excess + 0.75 * self.own_genes + 0.4 * np.log(self.refuted + 0.02)
        size = np.log((self.share.clip(max=0.05) + 0.02) / 0.07)
        return profile + 5.5 * size - 0.3 * np.log(1.02 - self.agreement) - 1.2


def find_populations(counts: sparse.csr_matrix, plain: TissueFit, reference: Reference, hold: Hold) -> Populations:
    """`plain` is the fit of the states, without free components."""
    pooling, n_types = antibody_pooling(reference.is_antibody, plain.bulk), len(reference.types)
    counts, types = counts @ pooling, reference.types @ pooling
    plain = plain._replace(known=plain.known @ pooling, platform=pooling @ plain.platform)
    search = with_candidates(hold(counts), counts, TissueFit(types, np.ones_like(plain.bulk), plain.free, plain.bulk))
    assert search.signal is not None
    profiles = search.likelihood().profiles
    signal = search.signal * profiles.sum(axis=1)
    bare = Profiles(shares_of(search.free), signal[:, n_types:].sum(axis=0)[:, None].clip(1))
    whole = bare._replace(shares=_with_companions(shares_of(profiles), shares_of(signal), n_types))

    mimics, taken = whole.mimics(plain.likelihood(), hold)
    taken = taken @ reference.by_type
    is_alike = _cosines(whole.shares - mimics) > SAME_POPULATION
    # The plain fit's factors hide much of a missing type.
    unhidden = plain._replace(platform=search.platform).likelihood()
    agreement = _agreement(search, counts, np.flatnonzero(~reference.is_antibody), hold)
    refuted = (taken * whole.refuted(mimics, shares_of(types), plain.bulk)).sum(axis=1)
    differences = (
        np.log(bare.lack(unhidden, hold) * agreement.clip(0.1)),
        np.log(whole.excess(unhidden, hold)),
        whole.own_genes(shares_of(types), reference.resolution),
    )
    lack, excess, own_genes = _over_peers(np.column_stack(differences), is_alike, refuted < _REFUTED_SHARE).T
    evidence = _Evidence(lack, excess, own_genes, refuted, agreement, shares_of(signal)[:, n_types:].mean(axis=0))

    is_real = agreement > _LEAST_AGREEMENT
    score = np.where(is_real, evidence.score(), 0)
    is_kin = is_alike | _are_kin(whole.shares - shares_of(types).max(axis=0), shares_of(signal)[:, n_types:])
    members = _joined(is_alike[score > 0].any(axis=0) & is_real, is_kin)
    # Far from the reference, one with a type's markers may be this patient's form of that type, which keeps it.
    is_distinct = (refuted > _REFUTED_SHARE) | (plain.platform_spread() < _CLOSE_SPREAD)
    is_sure = (is_distinct & (score > _SURE_SCORE)) @ members > 0
    is_apart = is_distinct & (members @ is_sure > 0)
    novelty = (whole.at_least(1) - 2 * mimics).clip(0) + 1e-6 * whole.shares
    members = members[:, np.argsort(-evidence.share * np.where(is_apart, 1, novelty.sum(axis=1)) @ members)]
    weights = members.T * evidence.share
    return Populations(search, members, is_apart, shares_of(weights @ novelty), (weights @ taken).argmax(axis=1))


def directions_of(differences: np.ndarray) -> np.ndarray:
    """Unit vectors of the genes that are in excess."""
    return np.sqrt(shares_of(differences.clip(0)))


def _cosines(differences: np.ndarray) -> np.ndarray:
    directions = directions_of(differences)
    return directions @ directions.T


def _are_kin(surplus: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """Among shallow spots, a population's candidates each pick some of its genes. But they still lie together."""
    centred = maps - maps.mean(axis=0)
    return _cosines(surplus) > np.where(centred.T @ centred > 0, SAME_POPULATION / 2, SAME_POPULATION)


def _over_peers(differences: np.ndarray, is_alike: np.ndarray, may_be_state: np.ndarray) -> np.ndarray:
    """Missing types would hide each other, and one can take several candidates. So peers may be states, and differ."""
    is_peer = (~is_alike | np.eye(len(is_alike), dtype=bool)) & may_be_state
    return differences - [np.median(differences[own], axis=0) if own.any() else _USUAL_DIFFERENCES for own in is_peer]


def _joined(is_found: np.ndarray, is_kin: np.ndarray) -> np.ndarray:
    """Candidates x populations."""
    found = np.flatnonzero(is_found)
    n_populations, population = connected_components(is_kin[np.ix_(found, found)])
    members = np.zeros((len(is_found), n_populations))
    members[found, population] = 1
    return members


def _agreement(fit: TissueFit, observed: sparse.csr_matrix, genes: np.ndarray, hold: Hold) -> np.ndarray:
    """The correlation between each free component's maps by two halves of these genes. Among shallow spots, a
    component can make any rare gene its own by picking the spots that have a count of it, but no other gene agrees."""
    by_level, depth = genes[np.argsort(fit.bulk[genes], kind="stable")], sums_along(observed, 1) + 1e-9
    maps = []
    for own in (np.sort(by_level[::2]), np.sort(by_level[1::2])):
        half = fit.of_genes(own).likelihood()
        shares = shares_of(hold(observed[:, own]).solve(half) * half.profiles.sum(axis=1))[:, len(fit.known) :]
        maps.append((shares - np.average(shares, 0, depth)) * np.sqrt(depth)[:, None])
    return (maps[0] * maps[1]).sum(axis=0) / np.linalg.norm(maps, axis=1).prod(axis=0).clip(1e-20)


def _with_companions(profiles: np.ndarray, shares: np.ndarray, n_types: int) -> np.ndarray:
    """The free profiles, each with the types that rise with it. A component may hold only what a state adds to its
    type, and would then seem to have no type's markers."""
    known, free = np.split(shares, [n_types], axis=1)
    centred = free - free.mean(axis=0)
    slopes = (centred.T @ known / (centred**2).sum(axis=0)[:, None].clip(1e-12)).clip(0)
    return shares_of(profiles[n_types:] + slopes @ profiles[:n_types])

"""Which candidates are populations that the reference lacks, and how much of their RNA is set apart."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from spotatlas.model.tuned.candidates import antibody_pooling, with_candidates
from spotatlas.model.tuned.evidence import LIKELY_SCORE, SURE_SCORE, Evidence, gains
from spotatlas.model.tuned.genes import TissueFit
from spotatlas.model.tuned.likelihood import Hold, shares_of
from spotatlas.model.tuned.mimics import Profiles

SAME_POPULATION = 0.5  # the cosine between what is novel in two components
_NO_GAIN, _NO_FOREIGN_GENES = 1e-3, 0.05
_REFUTED_SHARE = 0.15
_NOVEL_FOLDS = 1.5, 2  # by which a gene of a state may exceed its mimic, if the reference is close and if it is far
_HINT = 0.7  # what a sign outside the score is worth in it: kinship to a likely candidate, or absent markers


class Reference(NamedTuple):
    """In the genes that are searched."""

    types: np.ndarray  # x genes, as shares of all their counts
    cells: np.ndarray  # x genes, as shares. A table of signatures has none
    by_type: np.ndarray  # states x types: 1 for a state's own
    is_antibody: np.ndarray
    resolution: float  # the share that one count makes in its cells


class Populations(NamedTuple):
    search: TissueFit  # with all the candidates
    evidence: Evidence
    members: np.ndarray  # candidates x populations
    is_apart: np.ndarray  # for each candidate: all its own RNA is unknown
    own_profiles: np.ndarray  # candidates x genes
    novelty: np.ndarray  # populations x genes: what no mixture of known types could give
    nearest_types: np.ndarray  # the type that would otherwise get most of it

    @property
    def is_novelty(self) -> np.ndarray:
        """For each population: only its novelty is set apart."""
        return self.is_apart @ self.members == 0


def find_populations(counts: sparse.csr_matrix, plain: TissueFit, reference: Reference, hold: Hold) -> Populations:
    """`plain` is the fit of the states, without free components."""
    pooling, n_types = antibody_pooling(reference.is_antibody, plain.bulk), len(reference.types)
    counts, types = counts @ pooling, reference.types @ pooling
    plain = plain._replace(known=plain.known @ pooling, platform=pooling @ plain.platform)
    search = with_candidates(hold(counts), counts, TissueFit(types, np.ones_like(plain.bulk), plain.free, plain.bulk))
    profiles, signal = search.likelihood().profiles, search.counts()
    maps, type_shares, detected = shares_of(signal), shares_of(types), shares_of(profiles[:n_types])
    bare = Profiles(shares_of(search.free), signal[:, n_types:].sum(axis=0)[:, None].clip(1))
    whole = bare._replace(shares=_with_companions(shares_of(profiles), maps, n_types))

    fitted_states = shares_of(plain.likelihood().profiles)
    mimics, by_state = whole.mimics(fitted_states)
    taken, refuted = by_state @ reference.by_type, whole.refuted(mimics, type_shares, plain.bulk)
    is_alike = _cosines(whole.shares - mimics) > SAME_POPULATION
    # The plain fit's factors hide much of a missing type.
    states = plain._replace(platform=search.platform)
    parts = shares_of(np.vstack([states.known, reference.cells @ pooling]) * states.platform)
    genes = np.flatnonzero(~reference.is_antibody)
    tested = counts[:, genes]
    gain = gains(states.of_genes(genes), search.free[:, genes], maps[:, n_types:], tested, hold)
    is_real = gain * tested.sum() > len(genes)  # Akaike's criterion, as a profile has a level for each gene
    measures = (
        np.log(gain.clip(0) + _NO_GAIN),
        np.log(whole.marker_distance(whole.mimics(parts)[0], detected)),
        np.log(bare.in_markers(bare.mimics(parts)[0], detected)),
        whole.own_genes(type_shares, reference.resolution),
        np.log(bare.foreign_genes(type_shares, plain.bulk, reference.resolution) + _NO_FOREIGN_GENES),
        -bare.claim(type_shares, plain.bulk, reference.resolution),
    )
    # Missing types would hide each other, and one can take several candidates. So peers may be states, and differ.
    is_refuted = (taken * refuted).sum(axis=1) > _REFUTED_SHARE
    is_peer = (~is_alike | np.eye(len(is_alike), dtype=bool)) & ~is_refuted & is_real
    evidence = Evidence(np.column_stack(measures), is_peer, is_real, plain.misfit(reference.by_type.argmax(axis=1)))

    score, is_close, share = evidence.score(), not evidence.is_far, maps[:, n_types:].mean(axis=0)
    is_kin = is_alike | _are_kin(whole.shares - type_shares.max(axis=0), maps[:, n_types:], is_close=is_close)
    is_likely = score > LIKELY_SCORE
    is_part = is_kin[is_likely].any(axis=0) & (score + _HINT > LIKELY_SCORE)  # of a population that has split
    members = _joined(is_alike[is_likely].any(axis=0) & is_real | is_part, is_kin)
    # Far from the reference, one with a type's markers may be this patient's form of that type, which keeps it.
    is_distinct = is_real & (is_refuted | is_close)
    is_apart = is_distinct & is_alike[is_distinct & (score + _HINT * is_refuted > SURE_SCORE)].any(axis=0)
    # There, it also holds some of the types whose markers it has, and fits them better than the reference does. It
    # would take their place in every spot.
    of_known = by_state * ((1 - refuted) @ reference.by_type.T) @ fitted_states
    own = search.free if is_close else ((whole.shares - of_known).clip(0) + 1e-3 * whole.shares).astype(np.float32)
    novelty = (whole.at_least(1) - np.interp(evidence.farness(), [0, 1], _NOVEL_FOLDS) * mimics).clip(0)
    members = members[:, (is_apart | novelty.any(axis=1)) @ members > 0]  # without a new gene, there is nothing to map
    weights = members.T * share
    nearest_types = (weights @ taken).argmax(axis=1)
    return Populations(search, evidence, members, is_apart, own, shares_of(weights @ novelty), nearest_types)


def directions_of(differences: np.ndarray) -> np.ndarray:
    """Unit vectors of the genes that are in excess."""
    return np.sqrt(shares_of(differences.clip(0)))


def _cosines(differences: np.ndarray) -> np.ndarray:
    directions = directions_of(differences)
    return directions @ directions.T


def _are_kin(surplus: np.ndarray, maps: np.ndarray, *, is_close: bool) -> np.ndarray:
    """Among shallow spots, a population's candidates each pick some of its genes. But they still lie together. That
    is no sign if the reference is far, as all then share the surplus of the assay."""
    centred = maps - maps.mean(axis=0)
    lie_together = (centred.T @ centred > 0) & is_close
    return _cosines(surplus) > np.where(lie_together, SAME_POPULATION / 2, SAME_POPULATION)


def _joined(is_found: np.ndarray, is_kin: np.ndarray) -> np.ndarray:
    """Candidates x populations."""
    found = np.flatnonzero(is_found)
    n_populations, population = connected_components(is_kin[np.ix_(found, found)])
    members = np.zeros((len(is_found), n_populations))
    members[found, population] = 1
    return members


def _with_companions(profiles: np.ndarray, shares: np.ndarray, n_types: int) -> np.ndarray:
    """The free profiles, each with the types that rise with it. A component may hold only what a state adds to its
    type, and would then seem to have no type's markers."""
    known, free = np.split(shares, [n_types], axis=1)
    centred = free - free.mean(axis=0)
    slopes = (centred.T @ known / (centred**2).sum(axis=0)[:, None].clip(1e-12)).clip(0)
    return shares_of(profiles[n_types:] + slopes @ profiles[:n_types])

"""Learn an assay's shared parameters from a sample of its spots."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from spotatlas.model.tuned.calibration import train_read_out
from spotatlas.model.tuned.candidates import LEAST_GENES, LEAST_SPOTS
from spotatlas.model.tuned.cell_numbers import cells_drawn
from spotatlas.model.tuned.genes import TissueFit, by_information, enough_genes, first_genes, fit_platform
from spotatlas.model.tuned.likelihood import Hold, Spots, shares_of, sums_along
from spotatlas.model.tuned.parameters import SpotModel, TunedModel
from spotatlas.model.tuned.simulation import Simulator
from spotatlas.model.tuned.states import States
from spotatlas.model.tuned.unknown import Populations, Reference, find_populations

STEPS = 24
_SETTLING_STEPS, _HELD_STEPS, _WIDENING_STEPS = 10, 4, 3
_NEARLY_EMPTY = 0.02  # of the counts of a deep spot
_SIZE_EXPONENT = 0.7  # a type's counts in the reference say less than all about its counts in a spot


@dataclass(frozen=True)
class Sample:
    """Everything that decides the shared parameters. All of it has the assay's genes."""

    counts: sparse.csr_matrix
    signatures: np.ndarray  # types x genes
    cells: sparse.csr_matrix | None  # some of the reference's
    cell_type: np.ndarray
    is_usable: np.ndarray  # for each gene, as the next
    is_antibody: np.ndarray
    cells_per_spot: float
    seed: int
    max_steps: int | None = None


@dataclass(frozen=True)
class Components:
    """The states and the unknown populations, as a tissue has them."""

    states: States
    whole: TissueFit  # with all the assay's genes
    owners: np.ndarray
    nearest_types: np.ndarray  # for each population, the type that would otherwise get most of it
    is_lower_bound: np.ndarray  # for each population: its counts are only those of its new genes
    genes: np.ndarray  # those that are worth fitting
    misfits: list[float]  # after each step

    def counts_by_owner(self) -> np.ndarray:
        """Of the spots that took part."""
        return self.whole.counts() @ self.owners

    def largest_first(self) -> "Components":
        n_types = self.owners.shape[1] - len(self.nearest_types)
        order = np.argsort(-shares_of(self.counts_by_owner())[:, n_types:].mean(axis=0), kind="stable")
        owners, nearest = self.owners[:, [*range(n_types), *(n_types + order)]], self.nearest_types[order]
        return replace(self, owners=owners, nearest_types=nearest, is_lower_bound=self.is_lower_bound[order])

    @property
    def parts(self) -> np.ndarray:
        """Owners x components: how much of each the tissue holds."""
        assert self.whole.signal is not None
        return (self.owners * (self.whole.signal.sum(axis=0)[:, None] + 1e-9)).T

    @property
    def profiles(self) -> np.ndarray:
        """Of each owner."""
        return shares_of(self.parts @ self.whole.likelihood().profiles).astype(np.float32)


@dataclass(frozen=True)
class Learnt:
    model: TunedModel
    simulator: Simulator
    misfits: list[float]
    depth: float  # the median spot's counts in the fitted genes


def fit_components(sample: Sample, hold: Hold) -> Components:
    """Nearly empty spots, as off the tissue, take no part: their chance counts would pass for populations."""
    depth, signatures = sums_along(sample.counts, 1), sample.signatures
    counts = sample.counts[depth >= _NEARLY_EMPTY * np.quantile(depth, 0.9)].astype(np.float32)
    states = States.find(signatures, sample.cells, sample.cell_type)
    ranked = by_information(signatures, counts, sample.is_usable)
    genes = first_genes(ranked, counts)
    narrow, no_free = counts[:, genes], np.empty((0, len(genes)), np.float32)
    spots, factors = hold(narrow), np.ones(len(genes), np.float32)
    start = TissueFit(states.profiles[:, genes], factors, no_free, shares_of(sums_along(narrow, 0)))
    fit, misfits = fit_platform(start, spots, states.owner, min(STEPS, sample.max_steps or STEPS))

    owners, nearest, is_novelty = np.eye(len(signatures))[states.owner], np.empty(0, int), np.empty(0, bool)
    if counts.shape[0] >= LEAST_SPOTS and np.count_nonzero(~sample.is_antibody[genes]) >= LEAST_GENES:
        types, cells = shares_of(signatures)[:, genes], states.cell_profiles(genes)
        reference = Reference(types, cells, owners, sample.is_antibody[genes], states.resolution(genes))
        found = find_populations(narrow, fit, reference, hold)
        fit, owners = _with_unknown(fit, found, owners, spots)
        nearest, is_novelty = found.nearest_types, found.is_novelty
    worth_fitting = np.union1d(genes, enough_genes(ranked, counts, fit.misfit(states.owner)))
    whole = _widened(fit, genes, counts, states, hold)
    trusted = worth_fitting[whole.of_genes(worth_fitting).is_trusted()]
    return Components(states, whole, owners, nearest, is_novelty, trusted, misfits).largest_first()


def learn(sample: Sample, hold: Hold) -> Learnt:
    found = fit_components(sample, hold)
    fit, genes = found.whole.of_genes(found.genes), found.genes
    likelihood, n_types, n_states = fit.likelihood(), len(sample.signatures), len(found.states.owner)
    totals = likelihood.profiles.sum(axis=1).clip(1e-20)
    yields = shares_of(found.parts[:n_types, :n_states]) @ totals[:n_states]
    sizes = sample.signatures.sum(axis=1) ** _SIZE_EXPONENT * yields
    # A state that this assay detects well has more counts for each cell than the rest of its type.
    per_count = np.append(yields[found.states.owner] / totals[:n_states], np.ones(len(totals) - n_states))
    spot_model = SpotModel(
        genes,
        likelihood._replace(profiles=likelihood.profiles / totals[:, None]),
        (found.owners * per_count[:, None]).astype(np.float32),
        (sizes / sizes.mean()).clip(1e-6).astype(np.float32),
    )

    simulator = Simulator(found.states, fit, spot_model, hold)
    signal = hold(sample.counts[:, genes]).solve(spot_model.likelihood)
    # A far reference blurs the spots, which then seem to hold more cells than they do.
    drawn = fit.closeness(found.states.owner) * cells_drawn(spot_model.fitted_spots(signal @ spot_model.owners).shares)
    read_out = train_read_out(simulator, signal, sample.cells_per_spot, drawn, np.random.default_rng([sample.seed, 24]))
    profiles = found.profiles
    described = profiles, profiles[:, genes].sum(axis=1).clip(1e-6), found.nearest_types, found.is_lower_bound
    model = TunedModel(spot_model, read_out, found.whole.platform, *described, np.asarray(drawn))
    return Learnt(model, simulator, found.misfits, float(np.median(signal.sum(axis=1))))


def _with_unknown(
    plain: TissueFit, found: Populations, owners: np.ndarray, spots: Spots
) -> tuple[TissueFit, np.ndarray]:
    """The fit with the populations that were found, and whose counts each of its components has."""
    fit, is_novelty = plain, found.is_novelty
    if found.is_apart.any():
        start = plain._replace(platform=found.search.platform, free=found.own_profiles[found.is_apart])
        # A free profile takes on what the states leave over. That is much until they have found their places, and
        # always if the reference is far.
        fit = _settled(start, spots, held_steps=_SETTLING_STEPS - 1 if found.evidence.is_far else _HELD_STEPS)
    if is_novelty.any():
        # Novelty gets no step, or it would grow to take what the types account for. But its genes' factors do: they
        # have risen to hide it, and would leave much of it with whichever type has a trace of them.
        novelty = found.novelty[is_novelty]
        start = fit._replace(free=np.vstack([fit.free, novelty + 1e-5 * fit.bulk]).astype(np.float32))
        fit = _settled(start, spots, held_steps=_SETTLING_STEPS, is_loose=novelty.any(axis=0))
    populations = np.vstack([found.members[found.is_apart], np.eye(len(is_novelty))[is_novelty]])
    return fit, block_diag(owners, populations)


def _settled(start: TissueFit, spots: Spots, *, held_steps: int, is_loose: np.ndarray | bool = True) -> TissueFit:
    """The free profiles are held at first, and only the loose genes' factors move."""
    fit = start._replace(signal=None)
    for step in range(_SETTLING_STEPS):
        fit = fit.stepped(spots, rounds=3 if step else 10, stiffness=0.02)
        free = start.free if step < held_steps else fit.free
        fit = fit._replace(platform=np.where(is_loose, fit.platform, start.platform), free=free)
    return fit


def _widened(fit: TissueFit, genes: np.ndarray, counts: sparse.csr_matrix, states: States, hold: Hold) -> TissueFit:
    """With factors and free profiles for all genes. The spots' signal stays that of the fitted ones."""
    assert fit.signal is not None
    bulk, spots = shares_of(sums_along(counts, 0)), hold(counts)
    free = np.outer(fit.free.sum(axis=1) / max(bulk[genes].sum(), 1e-9), bulk + 1e-9).astype(np.float32)
    whole = TissueFit(states.profiles, np.ones(len(bulk), np.float32), free, bulk, fit.signal)
    for _ in range(_WIDENING_STEPS):
        whole.platform[genes], whole.free[:, genes] = fit.platform, fit.free
        whole = whole.stepped(spots, rounds=0)
    whole.platform[genes], whole.free[:, genes] = fit.platform, fit.free
    return whole

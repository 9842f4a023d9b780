"""One rank's spots with the model, the guide's parameters and their optimisers. With one rank, that is the chunk."""

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from spotatlas.core.lognormal import LogNormal
from spotatlas.core.threads import in_threads
from spotatlas.engine.adam import Adam
from spotatlas.engine.block import Block, before_softplus
from spotatlas.engine.elbo import Draw, Priors, loss_and_gradients
from spotatlas.engine.interface import CountSource, Problem
from spotatlas.engine.kernels.choice import fastest_kernel, spots_for
from spotatlas.engine.kernels.counts import Counts
from spotatlas.engine.kernels.gradients import with_gradients
from spotatlas.engine.kernels.layout import GeneLayout, GeneTally
from spotatlas.engine.kernels.likelihood import Likelihood
from spotatlas.engine.kernels.spots import ABUNDANCE, BETAS, Given
from spotatlas.engine.kernels.sweep import Factors, Sweep, Wanted
from spotatlas.engine.ranks import Ranks
from spotatlas.engine.schedule import RATES, rate_group
from spotatlas.engine.spatial_model import PLACES_IN_A_ROW, SpatialModel
from spotatlas.plan.costs import is_sparse

_FIRST_RAW = before_softplus(torch.tensor(0.1)).item()  # of every scale
_PARENTS = "m_g", "s_g_gene_add", "alpha_g_inverse", "x_fr_group2fact", "detection_mean_y_e"  # of counts and spots


class Noise(NamedTuple):
    """Standard normals."""

    shared: list[Tensor]  # for each block
    spots: Any
    sign: int = 1


class Shard:
    def __init__(self, problem: Problem, device: torch.device, ranks: Ranks) -> None:
        self.ranks, self._seed, self._device = ranks, problem.seed, device
        # Every rank holds the shared sites, and their own terms must count once against all the spots there are.
        self._shared_weight = 1 / (ranks.size * problem.stands_for)
        self.counts, self.n_types = _own_counts(problem, device, ranks), problem.signatures.shape[1]
        self.likelihood = Likelihood(self.counts, problem.signatures, fastest_kernel)
        self.model, self.signatures = SpatialModel(problem, device), torch.tensor(problem.signatures, device=device)

        sites = {
            name: (mean.log(), torch.full_like(mean, _FIRST_RAW)) for name, mean in self.model.shared_start().items()
        }
        sites |= {name: _parameters(problem.frozen[name], device) for name in problem.frozen}
        trained = {name: site for name, site in sites.items() if name not in problem.frozen}
        self.optimiser = Adam(Block(trained), BETAS) if trained else None
        self.held: tuple[str, ...] = ()  # trained sites whose location stays where `start_afresh` put it
        self.blocks = [self.optimiser.block] if self.optimiser else []
        self.blocks += [Block({name: sites[name] for name in sorted(problem.frozen)})] if problem.frozen else []

        priors = self.model.spot_priors(self.counts.section, slice(ranks.rank, None, ranks.size))
        self.spots = spots_for(device)(priors, self.n_types)
        self.kept = {"spots": torch.zeros(len(self.counts.table), ABUNDANCE + self.n_types, 6, device=device)}
        self._rates = torch.empty(ABUNDANCE + self.n_types, device=device)
        for name, mean in self.model.spot_start(priors).items():
            self.kept["spots"][:, PLACES_IN_A_ROW[name], 0] = mean.log()
            self._rates[PLACES_IN_A_ROW[name]] = RATES[rate_group(name)]
        self.kept["spots"][..., 1] = _FIRST_RAW
        self.spots.restore(self.kept["spots"])
        self.keep()

    def noise(self, step: int, setbacks: int) -> Iterator[Noise]:
        """For the steps from `step` on. It depends on nothing earlier, so a resumed fit repeats it. Every second draw
        mirrors the one before, which cancels much of its noise."""
        seeds = np.random.SeedSequence([self._seed, step, setbacks]).generate_state(2 + self.ranks.rank)
        shared, own = (torch.Generator(self._device).manual_seed(int(seed)) for seed in (seeds[0], seeds[-1]))
        while True:
            normals = [torch.empty_like(block.parameters[0]).normal_(generator=shared) for block in self.blocks]
            yield (noise := Noise(normals, self.spots.noise(own)))
            yield Noise([each.neg_() for each in normals], noise.spots, -1)

    def sampler(self, step: int, setbacks: int) -> np.random.Generator:
        """Of the genes and spots that the steps from `step` on read."""
        return np.random.default_rng([self._seed, step, setbacks, self.ranks.rank])

    def means(self) -> Factors:
        shared = {name: mean for block in self.blocks for name, mean in block.means().items()}
        return _factors(self.spots.means(), shared)

    def step(
        self,
        noise: Noise,
        number: int,
        rate: float,
        *,
        with_value: bool,
        likelihood: Callable[[Factors, Wanted], Sweep] | None = None,
    ) -> Tensor:
        """Take the step that has `number` steps before it, at this share of the full rates. Return this rank's part
        of the loss before it."""
        section, wanted = self.counts.section, Wanted(value=with_value, genes=self.optimiser is not None)

        def terms(draw: Mapping[str, Tensor]) -> tuple[Priors, Tensor]:
            level, _, root, group_types, detection_mean = (draw[name].detach() for name in _PARENTS)
            sweep = (likelihood or self.likelihood)(_factors(self.spots.draw(noise.spots, noise.sign), draw), wanted)
            given = Given(group_types, detection_mean[:, 0].index_select(0, section), *sweep[1:3])
            own = self.spots.step(noise.spots, noise.sign, given, self._rates * rate, number, with_value=with_value)
            if not wanted.genes:
                return {}, sweep.value + own.value
            d_mean = torch.zeros_like(detection_mean[:, 0]).index_add_(0, section, own.d_detection_mean)[:, None]
            d_root = sweep.d_dispersion.mul_(root).mul_(2)
            gradients = sweep.d_log_level / level, sweep.d_ambient, d_root, own.d_group_types, d_mean
            observed = with_gradients(sweep.value + own.value, [draw[name] for name in _PARENTS], gradients)
            return self.model.shared_priors(draw), observed

        trained = self.optimiser.block if self.optimiser else None
        draws = [
            Draw(block, normals, trained=block is trained, weight=self._shared_weight)
            for block, normals in zip(self.blocks, noise.shared, strict=True)
        ]
        loss = loss_and_gradients(terms, draws, with_value=with_value)
        if self.optimiser:
            gradient = self.optimiser.block.parameters.grad
            assert gradient is not None
            self.ranks.sum(gradient)
            for name in self.held:
                self.optimiser.block.split(gradient[0])[name].zero_()
            self.optimiser.step(number, RATES["shared"] * rate)
        return loss

    def start_afresh(self, means: Mapping[str, Tensor]) -> None:
        """Move trained shared sites to these means. `kept` stays as it is."""
        assert self.optimiser
        state = self.optimiser.state()
        for name, mean in means.items():
            site = self.optimiser.block.split(state)[name]
            site[0], site[1], site[2:4] = mean.log(), _FIRST_RAW, 0
        self.optimiser.restore(state)

    def is_finite(self) -> Tensor:
        shared = [self.optimiser.state().sum().isfinite()] if self.optimiser else []
        return torch.stack([self.spots.is_finite(), *shared]).all()

    def keep(self) -> None:
        """Copy the state to `kept`: spots x latent variables x 6, and 6 x the entries of the shared sites."""
        self.spots.save(self.kept["spots"])
        if self.optimiser:
            self.kept["shared"] = self.optimiser.state()

    def go_back(self) -> None:
        self.spots.restore(self.kept["spots"])
        if self.optimiser:
            self.optimiser.restore(self.kept["shared"])

    def gather(self) -> dict[str, Tensor] | None:
        """On rank 0, `kept` for all spots, in which form any number of ranks can take it up."""
        spots = self.ranks.gather_spots(self.kept["spots"])
        return (
            None
            if spots is None
            else {name: spots if name == "spots" else each.cpu() for name, each in self.kept.items()}
        )

    def take_up(self, whole: dict[str, Tensor]) -> None:
        for name, kept in self.kept.items():
            kept.copy_(whole[name][self.ranks.rank :: self.ranks.size] if name == "spots" else whole[name])
        self.go_back()

    def by_site(self, whole: dict[str, Tensor]) -> dict[str, Tensor]:
        """Views of a gathered state, each with the six numbers on its first axis."""
        sites = {name: whole["spots"][:, places].movedim(-1, 0) for name, places in PLACES_IN_A_ROW.items()}
        return sites | (self.optimiser.block.split(whole["shared"]) if self.optimiser else {})

    def assign(self, known: Mapping[str, LogNormal]) -> None:
        """Give trained sites these posteriors. For one rank."""
        for name, state in self.by_site(self.kept).items():
            if name in known:
                state[:2] = torch.stack(_parameters(known[name], self._device))
        self.go_back()


def exact_loss(problem: Problem, sites: Mapping[str, LogNormal], device: torch.device, n_draws: int) -> float:
    """The mean over draws from these posteriors, each with a pass over all counts."""
    shard = Shard(problem, device, Ranks())
    shard.assign(sites)
    noises = shard.noise(0, 0)
    return float(np.mean([float(shard.step(next(noises), 0, 0, with_value=True)) for _ in range(n_draws)]))


def _parameters(posterior: LogNormal, device: torch.device) -> tuple[Tensor, Tensor]:
    loc, scale = (torch.tensor(array, dtype=torch.float32, device=device) for array in posterior)
    return loc, before_softplus(scale)


def _factors(of_spots: tuple[Tensor, Tensor], shared: Mapping[str, Tensor]) -> Factors:
    level, ambient, root = (shared[name].detach() for name in _PARENTS[:3])
    return Factors(*of_spots, level[0], ambient, root.square())


def _own_counts(problem: Problem, device: torch.device, ranks: Ranks) -> Counts:
    starts = np.cumsum([0, *map(len, problem.sections)]).tolist()

    def own_blocks(section: CountSource, start: int) -> Iterator[sparse.csr_matrix]:
        for block in section.blocks():
            yield block if ranks.size == 1 else block[(ranks.rank - start) % ranks.size :: ranks.size]
            start += block.shape[0]

    n_genes = len(problem.signatures)
    tally = reduce(add, in_threads(lambda section: GeneTally.of(section.blocks(), n_genes), problem.sections))
    if is_sparse(tally.n_spots, n_genes, tally.density.mean()):
        layout = GeneLayout.sparse(tally)
    else:
        layout = GeneLayout.dense(tally, problem.signatures)
    sizes = np.diff([len(range(ranks.rank, start, ranks.size)) for start in starts]).tolist()
    sections = map(own_blocks, problem.sections, starts)
    # A new thread knows no current GPU, and would open the first.
    return Counts(
        sections, sizes=sizes, layout=layout, device=device, mapper=in_threads if device.type == "cpu" else map
    )

"""One rank's spots with their model, guide and optimisers. With one rank, that is the whole chunk."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from spotatlas.engine.adam import Adam
from spotatlas.engine.elbo import Draw, loss_and_gradients
from spotatlas.engine.fit import GROUP_LOADINGS, SPOT_SITES
from spotatlas.engine.guide import Block, Guide
from spotatlas.engine.interface import CountSource, Problem
from spotatlas.engine.kernels.choice import fastest_kernel
from spotatlas.engine.kernels.counts import Counts
from spotatlas.engine.kernels.likelihood import Likelihood
from spotatlas.engine.mapping_model import FusedMapping
from spotatlas.engine.priors import model_arguments
from spotatlas.engine.ranks import Ranks
from spotatlas.engine.schedule import BETAS, rate_group

# Only rare, extreme draws hold the scale of a spot's group loadings down, and Adam discounts those. Left alone, a
# large loading also grows wide, and drags its spot to thousands of cells. So the scale (before its softplus) has a
# limit, and so has its sum with the location. Sound fits end near 1.5 and 0.
_WIDEST_LOADING, _HIGHEST_LOADING = 2.4, 2.0
_NARROWEST_LIMIT = -1.0


class Shard:
    def __init__(self, problem: Problem, device: torch.device, ranks: Ranks) -> None:
        self._ranks, self._seed, self._device = ranks, problem.seed, device
        # Every rank holds the shared sites, and their own terms must count once against all the spots there are.
        self._shared_weight = 1 / (ranks.size * problem.stands_for)
        counts = _own_counts(problem, device, ranks)
        n_spots, (n_genes, n_types) = len(counts.stored), problem.signatures.shape
        self.model = FusedMapping(
            n_obs=n_spots,
            n_vars=n_genes,
            n_factors=n_types,
            n_batch=len(problem.sections),
            cell_state_mat=problem.signatures,
            detection_mean=float(problem.detection_mean),
            detection_alpha=problem.detection_alpha[:, None],
            **model_arguments(problem.priors, problem.cells_per_spot),
        ).to(device)
        self.model.likelihood = Likelihood(counts, fastest_kernel(counts, n_types))
        if problem.nuclei is not None and problem.nuclei_error:
            nuclei = torch.tensor(problem.nuclei[ranks.rank :: ranks.size], device=device)
            self.model.observe_nuclei(nuclei, problem.nuclei_error, usual=problem.cells_per_spot)
        self.args = torch.zeros(1, device=device), torch.arange(n_spots, device=device), counts.section[:, None]
        self.guide = Guide(self.model, self.args)
        self.guide.assign(problem.frozen)

        trained = sorted(set(self.guide.site_names) - set(problem.frozen), key=lambda site: (rate_group(site), site))
        self.optimisers = {name: Adam(self.guide.block(sites), BETAS) for name, sites in groupby(trained, rate_group)}
        frozen = [self.guide.block(sorted(problem.frozen))] if problem.frozen else []
        self.blocks = [optimiser.block for optimiser in self.optimisers.values()] + frozen

    def noise(self, step: int, setbacks: int) -> Iterator[list[Tensor]]:
        """Standard normals for each block, for the steps from `step` on. They depend on nothing earlier, so a
        resumed fit repeats them. Every second draw mirrors the one before, which cancels much of its noise."""
        seeds = np.random.SeedSequence([self._seed, step, setbacks]).generate_state(2 + self._ranks.rank)
        shared, own = (torch.Generator(self._device).manual_seed(int(seed)) for seed in (seeds[0], seeds[-1]))
        while True:
            noise = [
                torch.empty_like(block.parameters[0]).normal_(generator=shared if _is_shared(block) else own)
                for block in self.blocks
            ]
            yield noise
            yield [normals.neg_() for normals in noise]

    def loss(self, noise: list[Tensor], *, with_value: bool) -> Tensor:
        """Set the gradients from one draw. Return this rank's part of the loss."""
        trained = [optimiser.block for optimiser in self.optimisers.values()]
        draws = [
            Draw(block, normals, trained=block in trained, weight=self._shared_weight if _is_shared(block) else 1)
            for block, normals in zip(self.blocks, noise, strict=True)
        ]
        self.model.likelihood.with_value = with_value
        loss = loss_and_gradients(self.model.step_terms, draws, with_value=with_value)
        for block in filter(_is_shared, trained):
            assert block.parameters.grad is not None
            self._ranks.sum(block.parameters.grad)
        return loss

    def step(self, number: int, rates: dict[str, float]) -> None:
        for group, optimiser in self.optimisers.items():
            optimiser.step(number, rates[group])
        block = self.optimisers[rate_group(GROUP_LOADINGS)].block
        loc, scale = block.split(block.parameters)[GROUP_LOADINGS]
        scale.clamp_(max=(_HIGHEST_LOADING - loc).clamp_(_NARROWEST_LIMIT, _WIDEST_LOADING))

    def state(self) -> dict[str, Tensor]:
        return {group: optimiser.state() for group, optimiser in self.optimisers.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        for group, optimiser in self.optimisers.items():
            optimiser.restore(state[group])

    def gather(self, state: dict[str, Tensor]) -> dict[str, Tensor | None]:
        """On rank 0, a state by site and for all spots, in which form any number of ranks can take it up."""
        whole: dict[str, Tensor | None] = {}
        for group, optimiser in self.optimisers.items():
            for site, rows in optimiser.block.split(state[group]).items():
                by_spot = rows.movedim(0, -1)
                whole[site] = self._ranks.gather_spots(by_spot) if site in SPOT_SITES else by_spot.cpu()
        return whole

    def scatter(self, whole: dict[str, Tensor]) -> dict[str, Tensor]:
        """The inverse of `gather`."""
        state = self.state()
        for group, optimiser in self.optimisers.items():
            for site, rows in optimiser.block.split(state[group]).items():
                own = whole[site][self._ranks.rank :: self._ranks.size] if site in SPOT_SITES else whole[site]
                rows.copy_(own.movedim(-1, 0))
        return state


def _is_shared(block: Block) -> bool:
    return block.sites[0] not in SPOT_SITES


def _own_counts(problem: Problem, device: torch.device, ranks: Ranks) -> Counts:
    starts = np.cumsum([0, *map(len, problem.sections)]).tolist()

    def own_blocks(section: CountSource, start: int) -> Iterator[sparse.csr_matrix]:
        for block in section.blocks():
            yield block if ranks.size == 1 else block[(ranks.rank - start) % ranks.size :: ranks.size]
            start += block.shape[0]

    sizes = np.diff([len(range(ranks.rank, start, ranks.size)) for start in starts]).tolist()
    blocks = map(own_blocks, problem.sections, starts)
    return Counts(blocks, sizes=sizes, n_genes=len(problem.signatures), device=device)

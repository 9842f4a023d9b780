"""The posterior of one rank's spots and of the shared sites, and one step of its training."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from spotatlas.engine.block import Adam, Block, parameters_of, starting_at
from spotatlas.engine.elbo import Draw, Gradients, loss_and_gradients
from spotatlas.engine.interface import Problem
from spotatlas.engine.kernels.cpu_spots import CpuSpots
from spotatlas.engine.kernels.cpu_threads import NUMBA_DEVICES
from spotatlas.engine.kernels.likelihood import KernelMaker, Likelihood, portable_kernel
from spotatlas.engine.kernels.spots import ABUNDANCE, BETAS, PLACES_IN_A_ROW, Given
from spotatlas.engine.kernels.sweep import Factors, Sweep, Wanted
from spotatlas.engine.kernels.torch_spots import TorchSpots
from spotatlas.engine.loading import load_counts, load_spot_data
from spotatlas.engine.priors import Priors, prior_means, priors_given
from spotatlas.engine.ranks import Ranks
from spotatlas.engine.schedule import RATES, rate_group
from spotatlas.model import cell2location as model

_PARENTS = "m_g", "s_g_gene_add", "alpha_g_inverse", "x_fr_group2fact", "detection_mean_y_e"  # of counts and spots


class Noise(NamedTuple):
    """Standard normals."""

    shared: list[Tensor]  # for each block
    spots: Any
    sign: int = 1


class Shard:
    def __init__(
        self, problem: Problem, device: torch.device, ranks: Ranks, kernel: KernelMaker = portable_kernel
    ) -> None:
        self.ranks, self._seed, self._device = ranks, problem.seed, device
        # Every rank holds the shared sites, and their own terms must count once against all the spots there are.
        self._shared_weight = 1 / (ranks.size * problem.spot_weight)
        self.counts, (n_genes, self.n_types) = load_counts(problem, device, ranks), problem.signatures.shape
        self.likelihood = Likelihood(self.counts, problem.signatures, kernel)
        self.spot_data = load_spot_data(problem, self.counts.section, ranks)
        self._data = {"n_types": self.n_types, "detection_mean": problem.detection_mean}
        sizes = {"spots": len(self.counts.table), "sections": len(problem.sections), "genes": n_genes}
        sizes |= {"types": self.n_types, "groups": model.N_GROUPS}
        start = prior_means(model.SHARED | model.OF_SPOTS, self._data | self.spot_data._asdict(), sizes, device)

        trained = {name: starting_at(start[name]) for name in sorted(model.SHARED) if name not in problem.frozen}
        frozen = {name: parameters_of(site, device) for name, site in sorted(problem.frozen.items())}
        self.blocks = [Block(sites) for sites in (trained, frozen) if sites]
        self.optimiser = Adam(self.blocks[0], BETAS) if trained else None
        self.held: tuple[str, ...] = ()  # trained sites whose location stays where `start_afresh` put it

        self.spots = (CpuSpots if device.type in NUMBA_DEVICES else TorchSpots)(self.spot_data, self.n_types)
        self.kept = {"spots": torch.zeros(sizes["spots"], ABUNDANCE + self.n_types, 6, device=device)}
        self._rates = torch.empty(ABUNDANCE + self.n_types, device=device)
        for name, places in PLACES_IN_A_ROW.items():
            self.kept["spots"][:, places, :2] = starting_at(start.pop(name)).movedim(0, -1)
            self._rates[places] = RATES[rate_group(name)]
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
        wanted = Wanted(value=with_value, genes=self.optimiser is not None)

        def terms(draw: Mapping[str, Tensor]) -> tuple[Priors, Tensor, Gradients]:
            parents = [draw[name] for name in _PARENTS]
            level, _, root, group_types, detection_mean = (parent.detach() for parent in parents)
            factors = _factors(self.spots.draw(noise.spots, noise.sign), draw)
            sweep = (likelihood or self.likelihood)(factors, wanted)
            self._add_abundance_terms(sweep, factors)
            given = Given(group_types, detection_mean, sweep.d_amounts, sweep.d_detection)
            own = self.spots.step(noise.spots, noise.sign, given, self._rates * rate, number, with_value=with_value)
            if not wanted.genes:
                return {}, sweep.value + own.value, []
            d_root = sweep.d_dispersion.mul_(root).mul_(2)
            gradients = sweep.d_log_level / level, sweep.d_ambient, d_root, own.d_group_types, own.d_detection_mean
            priors = priors_given(model.SHARED, {**draw, **self._data}, self._device)
            return priors, sweep.value + own.value, [*zip(parents, gradients, strict=True)]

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

    def _add_abundance_terms(self, out: Sweep, factors: Factors) -> None:
        """They join the likelihood, as functions of amounts / detection, so no kernel needs to know them."""
        for term in model.abundance_terms(self.spot_data):
            abundance = (factors.amounts / factors.detection[:, None]).requires_grad_()
            value = term(abundance, self.spot_data).sum(dtype=torch.float64)
            d_amounts = torch.autograd.grad(value, abundance)[0] / factors.detection[:, None]
            out.value.add_(value.detach())
            out.d_amounts.add_(d_amounts)
            out.d_detection.sub_(d_amounts.mul_(abundance.detach()).sum(1))

    def start_afresh(self, values: Mapping[str, np.ndarray]) -> None:
        """Move trained shared sites to these values. `kept` stays as it is."""
        assert self.optimiser
        state = self.optimiser.state()
        for name, value in values.items():
            site = self.optimiser.block.split(state)[name]
            site[:2], site[2:4] = starting_at(site.new_tensor(value).expand_as(site[0])), 0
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
        if (spots := self.ranks.gather_spots(self.kept["spots"])) is None:
            return None
        return {name: spots if name == "spots" else each.cpu() for name, each in self.kept.items()}

    def take_up(self, whole: dict[str, Tensor]) -> None:
        for name, kept in self.kept.items():
            kept.copy_(whole[name][self.ranks.rank :: self.ranks.size] if name == "spots" else whole[name])
        self.go_back()

    def by_site(self, whole: dict[str, Tensor]) -> dict[str, Tensor]:
        """Views of a gathered state, each with the six numbers on its first axis."""
        sites = {name: whole["spots"][:, places].movedim(-1, 0) for name, places in PLACES_IN_A_ROW.items()}
        return sites | (self.optimiser.block.split(whole["shared"]) if self.optimiser else {})


def _factors(of_spots: tuple[Tensor, Tensor], shared: Mapping[str, Tensor]) -> Factors:
    level, ambient, root = (shared[name].detach() for name in _PARENTS[:3])
    return Factors(*of_spots, level[0], ambient, root.square())

"""The parameters of a log-normal guide's sites, gathered into one flat tensor, and Adam on them."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim.adam import adam

from spotatlas.core.lognormal import LogNormal

_FIRST_SCALE = 0.1  # as in cell2location


class Block:
    """Sites that are treated alike. One operation on `parameters` serves them all, where Pyro would run one each."""

    def __init__(self, sites: Mapping[str, Tensor]) -> None:
        """Each site has two rows: its location, and its scale before the softplus."""
        self.sites = list(sites)
        self._shapes = [site.shape[1:] for site in sites.values()]
        self._sizes = [shape.numel() for shape in self._shapes]
        self.parameters = torch.cat([site.flatten(1) for site in sites.values()], dim=1)

    def means(self) -> dict[str, Tensor]:
        loc, raw = self.parameters
        return self.split((loc + torch.nn.functional.softplus(raw).square() / 2).exp())

    def split(self, flat: Tensor) -> dict[str, Tensor]:
        """Views of each site's part of the last axis, in that site's shape."""
        parts, leading = flat.split_with_sizes(self._sizes, dim=-1), flat.shape[:-1]
        return {
            site: part.view(leading + shape) for site, part, shape in zip(self.sites, parts, self._shapes, strict=True)
        }


class Adam:
    """With its state in a form that is simple to copy, check and save."""

    def __init__(self, block: Block, betas: tuple[float, float]) -> None:
        self.block, self._betas = block, betas
        self._moments = block.parameters.new_zeros(2, *block.parameters.shape)
        self._steps_taken = block.parameters.new_zeros(())

    def step(self, number: int, rate: float) -> None:
        """Take the step that has `number` steps before it."""
        assert self.block.parameters.grad is not None
        adam(
            [self.block.parameters],
            [self.block.parameters.grad],
            [self._moments[0]],
            [self._moments[1]],
            [],
            [self._steps_taken.fill_(number)],
            fused=True,
            amsgrad=False,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )

    def state(self) -> Tensor:
        """A copy: six rows, for the location and the scale and their two moments."""
        return torch.cat([self.block.parameters, *self._moments])

    def restore(self, state: Tensor) -> None:
        self.block.parameters.copy_(state[:2])
        self._moments.copy_(state[2:].view_as(self._moments))


def starting_at(median: Tensor) -> Tensor:
    """The two rows of a site that has yet to be trained."""
    return torch.stack([median.log(), torch.full_like(median, _before_softplus(torch.tensor(_FIRST_SCALE)).item())])


def parameters_of(posterior: LogNormal, device: torch.device) -> Tensor:
    loc, scale = (torch.tensor(array, dtype=torch.float32, device=device) for array in posterior)
    return torch.stack([loc, _before_softplus(scale)])


def posterior_of(loc: Tensor, raw: Tensor) -> LogNormal:
    scale = torch.nn.functional.softplus(raw.detach().contiguous())
    return LogNormal(loc.detach().cpu().numpy().copy(), scale.cpu().numpy())


def _before_softplus(scale: Tensor) -> Tensor:
    return scale + torch.log(-torch.expm1(-scale))

"""The parameters of a log-normal guide's sites, gathered into one flat tensor."""

from collections.abc import Mapping

import torch
from torch import Tensor


class Block:
    """Sites that are treated alike. One operation on `parameters` serves them all, where Pyro would run one each."""

    def __init__(self, sites: Mapping[str, tuple[Tensor, Tensor]]) -> None:
        self.sites = list(sites)
        self._shapes = [loc.shape for loc, _ in sites.values()]
        self._sizes = [shape.numel() for shape in self._shapes]
        self.parameters = torch.cat([torch.stack(pair).detach().flatten(1) for pair in sites.values()], dim=1)
        for row, flat in enumerate(self.parameters):
            for name, view in self.split(flat).items():
                sites[name][row].data = view  # the guide itself stays up to date

    def means(self) -> dict[str, Tensor]:
        loc, raw = self.parameters
        return self.split((loc + torch.nn.functional.softplus(raw).square() / 2).exp())

    def split(self, flat: Tensor) -> dict[str, Tensor]:
        """Views of each site's part of the last axis, in that site's shape."""
        parts, leading = flat.split_with_sizes(self._sizes, dim=-1), flat.shape[:-1]
        return {
            site: part.view(leading + shape) for site, part, shape in zip(self.sites, parts, self._shapes, strict=True)
        }


def before_softplus(scale: Tensor) -> Tensor:
    return scale + torch.log(-torch.expm1(-scale))

"""cell2location's mean-field log-normal guide, with its parameters gathered into a few flat tensors."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyro
import torch
import torch.nn.functional as F
from pyro.infer.autoguide import AutoNormal, init_to_mean
from torch import Tensor

from spotatlas.core.lognormal import LogNormal


def _site_parameters(guide: AutoNormal) -> dict[str, tuple[Tensor, Tensor]]:
    """Each site's location, and its scale before the softplus."""
    parameters = {name.removesuffix("_unconstrained"): tensor for name, tensor in guide.named_parameters()}
    sites = [name.removeprefix("locs.") for name in parameters if name.startswith("locs.")]
    return {site: (parameters[f"locs.{site}"], parameters[f"scales.{site}"]) for site in sites}


def posteriors(guide: AutoNormal) -> dict[str, LogNormal]:
    return {
        site: LogNormal(loc.detach().cpu().numpy().copy(), F.softplus(scale).detach().cpu().numpy())
        for site, (loc, scale) in _site_parameters(guide).items()
    }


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

    def split(self, flat: Tensor) -> dict[str, Tensor]:
        """Views of each site's part of the last axis, in that site's shape."""
        parts, leading = flat.split_with_sizes(self._sizes, dim=-1), flat.shape[:-1]
        return {
            site: part.view(leading + shape) for site, part, shape in zip(self.sites, parts, self._shapes, strict=True)
        }


class Guide(AutoNormal):
    """Starts at the prior means, as cell2location's does, but for the values in `start`."""

    def __init__(self, model: Any, args: tuple[Tensor, ...], start: Mapping[str, Tensor] | None = None) -> None:
        pyro.clear_param_store()
        values = start or {}
        super().__init__(
            model,
            init_loc_fn=lambda site: values[site["name"]] if site["name"] in values else init_to_mean(site),
            create_plates=model.create_plates,
        )
        with torch.no_grad(), pyro.validation_enabled(False):
            self._setup_prototype(*args)

    @property
    def site_names(self) -> list[str]:
        return list(_site_parameters(self))

    def block(self, names: Iterable[str]) -> Block:
        sites = _site_parameters(self)
        return Block({name: sites[name] for name in names})

    def assign(self, known: Mapping[str, LogNormal]) -> None:
        sites = _site_parameters(self)
        for name, posterior in known.items():
            scale = torch.tensor(posterior.scale)
            sites[name][0].data.copy_(torch.tensor(posterior.loc))
            sites[name][1].data.copy_(scale + torch.log(-torch.expm1(-scale)))  # the inverse of softplus

"""Pyro's side of a model: its sites, and cell2location's mean-field log-normal guide."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyro
import torch
import torch.nn.functional as F
from pyro.infer.autoguide import AutoNormal, init_to_mean
from pyro.poutine.messenger import Messenger
from torch import Tensor

from spotatlas.core.lognormal import LogNormal
from spotatlas.engine.block import Block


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


class Sites(Messenger):
    """Gives a Pyro model's sites the values in `given`, and keeps each site's message. Much lighter than a trace."""

    def __init__(self, given: Mapping[str, Tensor] | None = None) -> None:
        super().__init__()
        self.given = given or {}
        self.seen: dict[str, Any] = {}

    def _pyro_sample(self, msg: Any) -> None:
        self.seen[msg["name"]] = msg
        if msg["name"] in self.given:
            msg["value"] = self.given[msg["name"]]

    def __getitem__(self, name: str) -> Tensor:
        return self.seen[name]["value"]

    def prior(self, name: str) -> tuple[Tensor, Tensor]:
        gamma = getattr(self.seen[name]["fn"], "base_dist", self.seen[name]["fn"])
        rate = _unexpanded(gamma.rate)
        return _unexpanded(gamma.concentration) if hasattr(gamma, "concentration") else rate.new_ones(()), rate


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


def _unexpanded(tensor: Tensor) -> Tensor:
    """Without the copies that broadcasting made."""
    if 0 not in tensor.stride():
        return tensor
    return tensor[tuple(slice(1) if stride == 0 else slice(None) for stride in tensor.stride())]

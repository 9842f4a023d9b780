"""cell2location's loss with most of the noise taken out, and its gradient.

Every site has a Gamma or Exponential prior and a log-normal guide. Given draws of its parents, a site's own
term of the ELBO therefore has a closed form. For q = LogNormal(m, s), whose mean is E = exp(m + s^2 / 2):

    E[log Gamma(z | a, b)] + entropy = a (log b + m) - lgamma(a) - b E + log s + log(2 pi e) / 2

The sampled term has heavy-tailed gradients where a is small, and they are what forbids a high learning rate.
The term's gradients are written out, so autograd only has to go back through the model's own few operations.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyro
import torch
import torch.nn.functional as F
from pyro.poutine.messenger import Messenger
from torch import Tensor

from spotatlas.engine.fit import GROUP_LOADINGS
from spotatlas.engine.guide import Block

_ENTROPY_CONSTANT = math.log(2 * math.pi * math.e) / 2


class Sites(Messenger):
    """Gives the model's sites the values in `given`, and keeps each site's message. Much lighter than a trace."""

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


class Draw:
    """One draw of a block's sites, and the part of the ELBO and of its gradient that belongs to them.

    `noise` is standard normal. A block that is not `trained` only lends its draws. `weight` scales its own terms.
    """

    def __init__(self, block: Block, noise: Tensor, *, trained: bool = True, weight: float = 1) -> None:
        self.block, self.trained, self._noise, self._weight = block, trained, noise, weight
        self._loc, unconstrained = block.parameters
        self._scale = F.softplus(unconstrained)
        self._flat = torch.addcmul(self._loc, self._scale, self._noise).exp_()
        self.values = {name: view.requires_grad_(trained) for name, view in block.split(self._flat).items()}

    def own_terms(self, sites: Sites, *, with_value: bool) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """Their sum, and its gradient for each prior parameter that depends on a trained site."""
        self._gradient = torch.empty_like(self.block.parameters)
        means = torch.addcmul(self._loc, self._scale, self._scale, value=0.5).exp_()
        locs, site_means, shapes, rate_means = map(self.block.split, (self._loc, means, *self._gradient))
        value, upstream = means.new_zeros((), dtype=torch.float64), []
        for name, loc in locs.items():
            shape, rate = _gamma_parameters(name, sites.seen[name]["fn"])
            a, b, mean = shape.detach(), rate.detach(), site_means[name]
            shapes[name].copy_(a)
            torch.mul(b, mean, out=rate_means[name])
            if shape.requires_grad:
                upstream.append((shape, (loc + b.log()).sub_(a.digamma()).sum_to_size(a.shape)))
            if rate.requires_grad:
                upstream.append((rate, (a / b - mean).sum_to_size(b.shape)))
            if with_value:
                a, b = a.double(), b.double()  # a large shape makes these terms nearly cancel
                value += (a * (loc + b.log()) - a.lgamma() - b * mean).sum()
        if with_value:
            value += self._scale.log().sum(dtype=torch.float64) + _ENTROPY_CONSTANT * len(self._scale)
        if self._weight != 1:
            upstream = [(tensor, gradient.mul_(self._weight)) for tensor, gradient in upstream]
        return self._weight * value, upstream

    def set_gradient(self) -> None:
        """After the backward pass, join its result with the own terms' into the gradient of the loss."""
        d_loc, d_scale = self._gradient  # still each entry's a and b E
        torch.sub(d_scale, d_loc, out=d_loc)
        d_scale.mul_(self._scale).sub_(self._scale.reciprocal())
        if self._weight != 1:
            self._gradient.mul_(self._weight)
        d_draws = [value.grad.flatten() for value in self.values.values() if value.grad is not None]
        d_log_draw = torch.cat(d_draws).mul_(self._flat)
        d_loc.sub_(d_log_draw)
        d_scale.addcmul_(d_log_draw, self._noise, value=-1).mul_(self.block.parameters[1].sigmoid())
        self.block.parameters.grad = self._gradient


def loss_and_gradients(model: Callable[[], None], draws: Sequence[Draw], *, with_value: bool) -> Tensor:
    """Set `.grad` of each trained block. Return the negative ELBO, which is right only `with_value`.

    The model's observations must be `pyro.factor`s. Blocks that are not trained are left out of the loss.
    """
    given = {name: value for draw in draws for name, value in draw.values.items()}
    with pyro.validation_enabled(False), Sites(given) as sites:
        model()
    factors = [site["fn"].log_factor for site in sites.seen.values() if hasattr(site["fn"], "log_factor")]
    observed = sum(factors[1:], start=factors[0])
    elbo, upstream = observed.detach(), [(observed, torch.ones_like(observed))]
    trained = [draw for draw in draws if draw.trained]
    for draw in trained:
        value, gradients = draw.own_terms(sites, with_value=with_value)
        elbo = elbo + value
        upstream += gradients
    torch.autograd.backward(*zip(*upstream, strict=True))
    for draw in trained:
        draw.set_gradient()
    return -elbo


def _gamma_parameters(name: str, prior: Any) -> tuple[Tensor, Tensor]:
    """Shape and rate without the copies that broadcasting made, so that digamma is taken once for each."""
    gamma = getattr(prior, "base_dist", prior)
    rate = _unexpanded(gamma.rate)
    shape = _unexpanded(gamma.concentration) if hasattr(gamma, "concentration") else rate.new_ones(())
    if name == GROUP_LOADINGS:  # the model multiplies one shape and one rate per spot out to 50 columns
        return shape[:, :1], rate[:, :1]
    return shape, rate


def _unexpanded(tensor: Tensor) -> Tensor:
    if 0 not in tensor.stride():
        return tensor
    return tensor[tuple(slice(1) if stride == 0 else slice(None) for stride in tensor.stride())]

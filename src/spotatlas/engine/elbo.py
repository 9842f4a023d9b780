"""cell2location's loss with most of the noise taken out, and its gradient.

Every site has a Gamma or Exponential prior and a log-normal guide. Given draws of its parents, a site's own
term of the ELBO therefore has a closed form. For q = LogNormal(m, s), whose mean is E = exp(m + s^2 / 2):

    E[log Gamma(z | a, b)] + entropy = a (log b + m) - lgamma(a) - b E + log s + log(2 pi e) / 2

The sampled term has heavy-tailed gradients where a is small, and they are what forbids a high learning rate.
The term's gradients are written out, so autograd only has to go back through the model's own few operations.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from spotatlas.engine.block import Block
from spotatlas.engine.kernels import guide_terms
from spotatlas.engine.priors import Priors

_ENTROPY_CONSTANT = math.log(2 * math.pi * math.e) / 2

Gradients = list[tuple[Tensor, Tensor]]  # each after the tensor that it is for
# A model takes a draw of each site to their priors, the log-likelihood, and its gradients.
Model = Callable[[Mapping[str, Tensor]], tuple[Priors, Tensor, Gradients]]


class Draw:
    """One draw of a block's sites, and the part of the ELBO and of its gradient that belongs to them.

    `noise` is standard normal. A block that is not `trained` only lends its draws. `weight` scales its own terms.
    """

    def __init__(self, block: Block, noise: Tensor, *, trained: bool = True, weight: float = 1) -> None:
        self.block, self.trained, self._noise, self._weight = block, trained, noise, weight
        self._drawn = guide_terms.draw(block.parameters, noise)
        self.values = {name: view.requires_grad_(trained) for name, view in block.split(self._drawn[1]).items()}

    def own_terms(self, priors: Priors, *, with_value: bool) -> tuple[Tensor, Gradients]:
        """Their sum, and its gradient for each prior parameter that depends on a trained site."""
        self._gradient = torch.empty_like(self.block.parameters)
        scale, _, flat_means = self._drawn
        locs, means, shapes, rate_means = map(self.block.split, (self.block.parameters[0], flat_means, *self._gradient))
        value, upstream = scale.new_zeros((), dtype=torch.float64), []
        for name, loc in locs.items():
            shape, rate = priors[name]
            a, b, mean = shape.detach(), rate.detach(), means[name]
            shapes[name].copy_(a)
            torch.mul(b, mean, out=rate_means[name])
            distinct = torch.broadcast_tensors(a, b)[0].shape  # entries with one prior are summed first
            n = loc.numel() // distinct.numel()
            if shape.requires_grad:
                d_shape = torch.add(loc.sum_to_size(distinct), b.log() - a.digamma(), alpha=n)
                upstream.append((shape, d_shape.sum_to_size(a.shape)))
            if rate.requires_grad:
                upstream.append((rate, (n * a / b - mean.sum_to_size(distinct)).sum_to_size(b.shape)))
            if with_value:
                a, b = a.double(), b.double()  # a large shape makes these terms nearly cancel
                loc_sum, mean_sum = (each.double().sum_to_size(distinct) for each in (loc, mean))
                value += (a * (loc_sum + n * b.log()) - n * a.lgamma() - b * mean_sum).sum()
        if with_value:
            value += scale.log().sum(dtype=torch.float64) + _ENTROPY_CONSTANT * len(scale)
        if self._weight != 1:
            upstream = [(tensor, gradient.mul_(self._weight)) for tensor, gradient in upstream]
        return self._weight * value, upstream

    def set_gradient(self) -> None:
        """After the backward pass, join its result with the own terms' into the gradient of the loss."""
        d_draws = torch.cat([value.grad.flatten() for value in self.values.values() if value.grad is not None])
        parameters = self.block.parameters
        guide_terms.finish_gradient(self._gradient, d_draws, parameters, self._noise, self._drawn, self._weight)
        parameters.grad = self._gradient


def loss_and_gradients(model: Model, draws: Sequence[Draw], *, with_value: bool) -> Tensor:
    """Set `.grad` of each trained block. Return the negative ELBO, which is right only `with_value`.

    Blocks that are not trained are left out of the loss.
    """
    priors, elbo, upstream = model({name: value for draw in draws for name, value in draw.values.items()})
    if not (trained := [draw for draw in draws if draw.trained]):
        return -elbo
    for draw in trained:
        value, gradients = draw.own_terms(priors, with_value=with_value)
        elbo = elbo + value
        upstream += gradients
    upstream = [(tensor, gradient) for tensor, gradient in upstream if tensor.requires_grad]  # not those of fixed sites
    torch.autograd.backward([tensor for tensor, _ in upstream], [gradient for _, gradient in upstream])
    for draw in trained:
        draw.set_gradient()
    return -elbo

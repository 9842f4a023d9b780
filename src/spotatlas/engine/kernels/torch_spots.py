"""The spots' step in plain PyTorch: it runs on any device, and is the reference for the CPU's."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from spotatlas.engine.kernels import spots
from spotatlas.engine.kernels.spots import ABUNDANCE, DETECTION, LOADINGS, Given, SpotTerms
from spotatlas.engine.priors import priors_given
from spotatlas.model.cell2location import N_GROUPS, OF_SPOTS, SpotData


class TorchSpots:
    def __init__(self, data: SpotData, n_types: int) -> None:
        self._data = data
        self._state = data.expected_cells.new_zeros(6, len(data.section), ABUNDANCE + n_types)

    def noise(self, generator: torch.Generator) -> Tensor:
        """Standard normals for all latent variables."""
        return torch.empty_like(self._state[0]).normal_(generator=generator)

    def draw(self, noise: Tensor, sign: int) -> tuple[Tensor, Tensor]:
        """The amounts and the detection of the draw that `sign` times `noise` gives."""

        def values(places: slice | int) -> Tensor:
            loc, scale = self._state[0, :, places], F.softplus(self._state[1, :, places])
            return torch.addcmul(loc, scale, noise[:, places], value=sign).exp_()

        detection = values(DETECTION)
        return values(slice(ABUNDANCE, None)).mul_(detection[:, None]), detection

    def means(self) -> tuple[Tensor, Tensor]:
        return self.draw(F.softplus(self._state[1]) / 2, 1)

    def step(
        self, noise: Tensor, sign: int, given: Given, rates: Tensor, number: int, *, with_value: bool
    ) -> SpotTerms:
        """Take Adam's step that has `number` steps before it, at a rate for each place in a row."""
        leaves = [tensor.detach().requires_grad_() for tensor in (*self._state[:2], *given[:2])]
        with torch.enable_grad():
            value, linearised = self._terms(leaves, noise * sign, given)
            *own, d_group_types, d_detection_mean = torch.autograd.grad(value + linearised, leaves)
        first, second = spots.BETAS
        for parameter, mean, square, gradient in zip(*self._state.split(2), own, strict=True):
            mean.lerp_(-gradient, 1 - first)
            square.mul_(second).addcmul_(gradient, gradient, value=1 - second)
            step = (square / (1 - second ** (number + 1))).add_(1e-16).rsqrt_().mul_(mean)
            parameter.addcmul_(step, rates, value=-1 / (1 - first ** (number + 1)))
        loc, scale = self._state[:2, :, LOADINGS:ABUNDANCE]
        scale.clamp_(max=(spots.HIGHEST_LOADING - loc).clamp_(spots.NARROWEST_LIMIT, spots.WIDEST_LOADING))
        return SpotTerms(value.detach(), d_group_types, d_detection_mean)

    def _terms(self, leaves: list[Tensor], noise: Tensor, given: Given) -> tuple[Tensor, Tensor]:
        """The spots' own terms, and a linear function that has the likelihood's gradients."""
        loc, raw, group_types, detection_mean = leaves
        scale, sizes = F.softplus(raw), [1, 1, 1, N_GROUPS, group_types.shape[1]]
        drawn, means, locs = (
            dict(zip(spots.PLACES_IN_A_ROW, rows.split(sizes, 1), strict=True))
            for rows in (torch.addcmul(loc, scale, noise).exp(), torch.addcmul(loc, scale, scale, value=0.5).exp(), loc)
        )
        known = self._data._asdict() | drawn | {"x_fr_group2fact": group_types, "detection_mean_y_e": detection_mean}
        by_spot = scale.log().sum(1) + loc.shape[1] * math.log(2 * math.pi * math.e) / 2
        for name, (shape, rate) in priors_given(OF_SPOTS, known, loc.device).items():
            by_spot = by_spot + (shape * (locs[name] + rate.log()) - shape.lgamma() - rate * means[name]).sum(1)
        detection, abundance = drawn["detection_y_s"][:, 0], drawn["w_sf"]
        linearised = (detection * ((abundance * given.d_amounts).sum(1) + given.d_detection)).sum()
        return by_spot.sum(dtype=torch.float64), linearised

    def is_finite(self) -> Tensor:
        return self._state.sum().isfinite()

    def save(self, rows: Tensor) -> None:
        """Into spots x latent variables x 6."""
        rows.copy_(self._state.permute(1, 2, 0))

    def restore(self, rows: Tensor) -> None:
        self._state.copy_(rows.permute(2, 0, 1))

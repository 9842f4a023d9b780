"""The CPU's fused step of the spots, against autograd."""

import numpy as np
import pytest
import torch

from spotatlas.engine.kernels.cpu_spots import CpuSpots
from spotatlas.engine.kernels.spots import ABUNDANCE, N_GROUPS, Given, SpotPriors
from spotatlas.engine.kernels.torch_spots import TorchSpots
from tests.kernels.cases import DEVICE, relative_error, spots_normals


@pytest.mark.parametrize(("n_spots", "n_types", "purity"), [(1, 2, 0), (16, 17, 2), (601, 30, 0.5), (37, 100, 0)])
def test_three_steps_equal_those_of_pytorch(n_spots, n_types, purity):
    generator, n_latents = torch.Generator().manual_seed(0), ABUNDANCE + n_types

    def positive(*shape):
        return torch.randn(shape, generator=generator).exp()

    def there(tensors):
        return [tensor.to(DEVICE) for tensor in tensors]

    by_spot = positive(n_spots), 20 * positive(n_spots), positive(n_spots).log(), positive(n_spots).floor()
    ours = CpuSpots(SpotPriors(*by_spot, 2, 5, purity), n_types)
    theirs = TorchSpots(SpotPriors(*there(by_spot), 2, 5, purity), n_types)
    found, rates = torch.zeros(n_spots, n_latents, 6), positive(n_latents) / 20
    found[..., :2] = positive(n_spots, n_latents, 2).log() - 1
    expected = found.to(DEVICE, copy=True)
    ours.restore(found)
    theirs.restore(expected)

    for number, sign in enumerate([1, -1, 1]):
        noise = ours.noise(generator)
        normals = spots_normals(noise, n_spots, n_latents).to(DEVICE)
        pulls = positive(n_spots, n_types).log(), positive(n_spots).log()
        given = Given(positive(N_GROUPS, n_types) / n_types, positive(n_spots), *pulls)
        pairs = [*zip(ours.draw(noise, sign), theirs.draw(normals, sign), strict=True)]
        pairs += zip(ours.means(), theirs.means(), strict=True)
        terms = ours.step(noise, sign, given, rates, number, with_value=True)
        reference = theirs.step(normals, sign, Given(*there(given)), rates.to(DEVICE), number, with_value=True)
        assert all(relative_error(*pair) < 1e-4 for pair in [*pairs, *zip(terms, reference, strict=True)])

    ours.save(found)
    theirs.save(expected)
    assert all(relative_error(found[..., row], expected[..., row]) < 1e-3 for row in range(6))


def test_each_spots_normals_are_independent_and_standard():
    ones, generator = torch.ones(20), torch.Generator().manual_seed(0)
    spots = CpuSpots(SpotPriors(ones, ones, ones, ones, 1, 1, 0), 3)

    draws = np.array([spots_normals(spots.noise(generator), 20, ABUNDANCE + 3)[17] for _ in range(3000)])

    np.testing.assert_allclose(draws.T @ draws / len(draws), np.eye(ABUNDANCE + 3), atol=0.1)

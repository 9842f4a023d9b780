"""The CPU's fused step of the spots, against autograd on the model's own table of priors."""

import numpy as np
import pytest
import torch

from spotatlas.engine.kernels.cpu_spots import CpuSpots
from spotatlas.engine.kernels.spots import ABUNDANCE, Given
from spotatlas.engine.kernels.torch_spots import TorchSpots
from spotatlas.model.cell2location import N_GROUPS, SpotData
from tests.kernels.cases import DEVICE, relative_error, spots_normals


@pytest.mark.parametrize(("n_spots", "n_types"), [(1, 2), (16, 17), (601, 30), (37, 100)])
def test_three_steps_equal_those_of_pytorch(n_spots, n_types):
    generator, n_latents = torch.Generator().manual_seed(0), ABUNDANCE + n_types

    def positive(*shape):
        return torch.randn(shape, generator=generator).exp()

    def there(tensors):
        return [tensor.to(DEVICE) for tensor in tensors]

    by_spot = torch.arange(n_spots) % 3, positive(n_spots), 20 * positive(n_spots)
    ours = CpuSpots(SpotData(*by_spot), n_types)
    theirs = TorchSpots(SpotData(*there(by_spot)), n_types)
    found, rates = torch.zeros(n_spots, n_latents, 6), positive(n_latents) / 20
    found[..., :2] = positive(n_spots, n_latents, 2).log() - 1
    expected = found.to(DEVICE, copy=True)
    ours.restore(found)
    theirs.restore(expected)

    for number, sign in enumerate([1, -1, 1]):
        noise = ours.noise(generator)
        normals = spots_normals(noise, n_spots, n_latents).to(DEVICE)
        pulls = positive(n_spots, n_types).log(), positive(n_spots).log()
        given = Given(positive(N_GROUPS, n_types) / n_types, positive(3, 1), *pulls)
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
    spots = CpuSpots(SpotData(0 * ones.long(), ones, ones), 3)

    draws = np.array([spots_normals(spots.noise(generator), 20, ABUNDANCE + 3)[17] for _ in range(3000)])

    np.testing.assert_allclose(draws.T @ draws / len(draws), np.eye(ABUNDANCE + 3), atol=0.1)

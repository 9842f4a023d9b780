import torch
import torch.nn.functional as F

from spotatlas.engine.kernels import guide_terms


def test_a_draw_is_pytorchs_over_the_whole_range():
    generator = torch.Generator().manual_seed(0)
    loc, raw = torch.rand(2, 20_001, generator=generator) * torch.tensor([[75.0], [18.0]]) - torch.tensor([[45], [15]])
    noise = torch.randn(len(loc), generator=generator)
    scale = F.softplus(raw.double())
    expected = torch.stack([scale, (loc + scale * noise).exp(), (loc + scale**2 / 2).exp()])
    torch.testing.assert_close(guide_terms.draw(torch.stack([loc, raw]), noise).double(), expected, rtol=2e-5, atol=0)


def test_a_diverged_parameter_stays_visible():
    drawn = guide_terms.draw(torch.tensor([[torch.nan, 200, 0], [0, 0, torch.nan]]), torch.ones(3))
    assert not drawn[1].isfinite().any()

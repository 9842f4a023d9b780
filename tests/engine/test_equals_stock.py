"""The contract: for the same draw, our losses and gradients are the installed cell2location's."""

import numpy as np
import pyro
import pytest
import torch

from spotatlas.cli.simulate import make_reference, make_tissue
from spotatlas.config import Genes, Reference
from spotatlas.inputs.reference.summary import load_reference_cells, summarise_reference
from tests.engine.problems import simulated
from tests.kernels.cases import KERNELS, relative_error

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("stock")]


def shift(guide):
    """Leave the starting point, where many gradients vanish by symmetry."""
    generator = torch.Generator().manual_seed(0)
    for _, parameter in sorted(guide.named_parameters()):
        parameter.data += 0.3 * torch.randn(parameter.shape, generator=generator).to(parameter.device)


def sampled_loss(model, guide, args, draw=None):
    """Pyro's own ELBO. Returns the draw too, so that another model can be given it."""
    pyro.clear_param_store()
    torch.manual_seed(1)
    if draw is None:
        draw = [torch.randn(loc.shape) for _, loc in sorted(guide.locs.named_parameters())]
    noise = {}
    for (name, loc), normals in zip(sorted(guide.locs.named_parameters()), draw, strict=True):
        scale = torch.nn.functional.softplus(getattr(guide.scales, name))
        noise[name] = loc + scale * normals.to(loc.device)
    guide_trace = pyro.poutine.trace(pyro.poutine.condition(guide, data=noise)).get_trace(*args)
    values = {name: site["value"] for name, site in guide_trace.nodes.items() if site["type"] == "sample"}
    model_trace = pyro.poutine.trace(pyro.poutine.condition(model, data=values)).get_trace(*args)
    loss = guide_trace.log_prob_sum() - model_trace.log_prob_sum()
    names, parameters = zip(*sorted(guide.named_parameters()), strict=True)
    return loss.detach(), dict(zip(names, torch.autograd.grad(loss, parameters), strict=True)), draw


def assert_same_loss(stock, stock_args, model, guide, args):
    stock.guide(*stock_args)
    theirs, ours = dict(stock.guide.named_parameters()), dict(guide.named_parameters())
    assert theirs.keys() == ours.keys()
    for name, start in theirs.items():
        torch.testing.assert_close(ours[name].cpu(), start, rtol=1e-5, atol=1e-5)
    shift(stock.guide)
    shift(guide)

    expected_loss, expected, draw = sampled_loss(stock.model, stock.guide, stock_args)
    loss, gradients, _ = sampled_loss(model, guide, args, draw)

    assert relative_error(loss, expected_loss.double()) < 1e-4
    for name, gradient in gradients.items():
        assert relative_error(gradient, expected[name].double()) < 1e-4, name


@pytest.mark.parametrize(("kernel", "priors"), [*((name, "cell2location") for name in KERNELS), ("numba", "tuned")])
def test_mapping(kernel, priors):
    from spotatlas.engine.ranks import Ranks
    from spotatlas.engine.shard import Shard
    from spotatlas.engine.stock import build_model

    problem, _ = simulated(detection_alpha=np.array([20, 200, 50], np.float32), priors=priors)
    stock = build_model(problem).module
    kernel_class, device = KERNELS[kernel]()
    shard = Shard(problem, torch.device(device), Ranks())
    shard.model.likelihood.kernel = kernel_class(shard.model.likelihood.counts)
    counts = torch.tensor(np.vstack([section.counts.toarray() for section in problem.sections])).float()

    assert isinstance(shard.model, type(stock.model))
    assert isinstance(shard.guide, type(stock.guide))
    assert_same_loss(stock, (counts, *(arg.cpu() for arg in shard.args[1:])), shard.model, shard.guide, shard.args)


@pytest.mark.parametrize("covariates", [[], ["donor", "chemistry"]])
def test_regression(tmp_path, covariates):
    from spotatlas.engine.guide import Guide
    from spotatlas.engine.regression import GroupedRegression
    from spotatlas.engine.stock import build_regression

    reference = make_reference(make_tissue(120, 4), 30, n_batches=3)
    rng = np.random.default_rng(0)
    reference.obs["donor"], reference.obs["chemistry"] = rng.choice(list("abc"), 120), rng.choice(["v2", "v3"], 120)
    reference.write_h5ad(tmp_path / "reference.h5ad")
    settings = Reference(path=str(tmp_path / "reference.h5ad"), batch="batch", covariates=covariates), Genes()
    summary, stock = summarise_reference(*settings), build_regression(load_reference_cells(*settings))
    batch = next(iter(stock._make_data_loader(stock.adata, batch_size=120)))
    stock_args, _ = stock.module._get_fn_args_from_batch(batch)
    model = GroupedRegression(summary)
    guide = Guide(model, model.args, {"per_cluster_mu_fg": torch.tensor(summary.cluster_means()).float() + 1e-4})

    assert_same_loss(stock.module, stock_args, model, guide, model.args)


@pytest.mark.parametrize("priors", ["cell2location", "tuned"])
def test_closed_form_terms_are_the_expectations_of_the_sampled_ones(priors):
    """Each site's own term is integrated by quadrature over Pyro's densities, and differentiated by autograd."""
    from spotatlas.engine.elbo import Sites
    from spotatlas.engine.ranks import Ranks
    from spotatlas.engine.shard import Shard

    shard = Shard(simulated(priors=priors)[0], torch.device("cpu"), Ranks())
    shift(shard.guide)
    noise = next(shard.noise(0, 0))
    loss = shard.loss(noise, with_value=True)

    leaves = [block.parameters.clone().requires_grad_() for block in shard.blocks]
    posterior, draws = {}, {}
    for block, (loc, unconstrained), normals in zip(shard.blocks, leaves, noise, strict=True):
        scale = torch.nn.functional.softplus(unconstrained)
        posterior |= block.split(torch.stack([loc, scale]).double())
        draws |= block.split((loc + scale * normals).exp())
    with Sites(draws) as sites:
        shard.model(*shard.args)
    elbo = sites.seen["further_terms"]["fn"].log_factor
    nodes, weights = np.polynomial.hermite_e.hermegauss(12)
    for name, (loc, scale) in posterior.items():
        for node, weight in zip(nodes, weights / weights.sum(), strict=True):
            z = (loc + scale * node).exp()
            entropy = -torch.distributions.LogNormal(loc, scale).log_prob(z).sum()
            elbo = elbo + weight * (sites.seen[name]["fn"].log_prob(z).sum() + entropy)

    assert relative_error(loss, -elbo.detach()) < 1e-5
    for block, gradient in zip(shard.blocks, torch.autograd.grad(-elbo, leaves), strict=True):
        expected = block.split(gradient.double())
        for name, found in block.split(block.parameters.grad).items():
            assert relative_error(found, expected[name]) < 1e-4, name

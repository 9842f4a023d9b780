"""The contract: for the same draw, our losses and gradients are the installed cell2location's."""

import numpy as np
import pyro
import pytest
import torch
import torch.nn.functional as F

from spotatlas.cli.simulate import make_reference, make_tissue
from spotatlas.config import Genes, Reference
from spotatlas.inputs.reference.summary import load_reference_cells, summarise_reference
from tests.engine.problems import gradients_of_first_step, simulated
from tests.kernels.cases import KERNELS, relative_error, spots_normals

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
        scale = F.softplus(getattr(guide.scales, name))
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


def stocks_model(problem):
    """Its module, and the arguments that it takes."""
    from spotatlas.engine.stock import build_model

    sizes = [len(section) for section in problem.sections]
    counts = torch.tensor(np.vstack([section.counts.toarray() for section in problem.sections])).float()
    section = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return build_model(problem).module, (counts, torch.arange(len(counts)), section[:, None])


@pytest.mark.parametrize("priors", ["cell2location", "tuned"])
def test_a_fit_starts_where_stocks_does(priors):
    from spotatlas.engine.guide import posteriors
    from spotatlas.engine.ranks import Ranks
    from spotatlas.engine.shard import Shard

    problem, _ = simulated(priors=priors)
    stock, args = stocks_model(problem)
    stock.guide(*args)
    shard = Shard(problem, torch.device("cpu"), Ranks())

    theirs, ours = posteriors(stock.guide), shard.by_site(shard.kept)

    assert ours.keys() == theirs.keys()
    for name, (loc, scale) in theirs.items():
        np.testing.assert_allclose(ours[name][0], loc, atol=1e-5, err_msg=name, strict=True)
        np.testing.assert_allclose(F.softplus(ours[name][1]), scale, atol=1e-5, err_msg=name)


def expected_elbo(model, args, parameters, normals):
    """Pyro's densities at one draw, with each site's own term integrated by quadrature."""
    from spotatlas.engine.guide import Sites

    posterior = {name: (loc, F.softplus(raw)) for name, (loc, raw) in parameters.items()}
    with Sites({name: (loc + scale * normals[name]).exp() for name, (loc, scale) in posterior.items()}) as sites:
        model(*args)
    observed = [site for site in sites.seen.values() if site["is_observed"]]
    elbo = sum(site["fn"].log_prob(site["value"]).double().sum() for site in observed)
    nodes, weights = np.polynomial.hermite_e.hermegauss(12)
    for name, (loc, scale) in posterior.items():
        for node, weight in zip(nodes, weights / weights.sum(), strict=True):
            z = (loc.double() + scale.double() * node).exp()
            entropy = -torch.distributions.LogNormal(loc, scale).log_prob(z).sum()
            elbo = elbo + weight * (sites.seen[name]["fn"].log_prob(z).sum() + entropy)
    return elbo


@pytest.mark.parametrize(("kernel", "priors"), [*((name, "cell2location") for name in KERNELS), ("numba", "tuned")])
def test_mapping(kernel, priors):
    from spotatlas.engine.kernels.likelihood import Likelihood
    from spotatlas.engine.ranks import Ranks
    from spotatlas.engine.shard import Shard
    from spotatlas.engine.spatial_model import PLACES_IN_A_ROW

    problem, _ = simulated(detection_alpha=np.array([20, 200, 50], np.float32), priors=priors)
    kernel_class, device = KERNELS[kernel]()
    shard, generator = Shard(problem, torch.device(device), Ranks()), torch.Generator().manual_seed(0)
    shard.likelihood = Likelihood(shard.counts, problem.signatures, kernel_class)
    for state in shard.by_site(shard.kept).values():
        state[:2] += 0.3 * torch.randn(state[:2].shape, generator=generator).to(device)
    shard.go_back()
    parameters = {name: state[:2].cpu().clone().requires_grad_() for name, state in shard.by_site(shard.kept).items()}
    noise = next(shard.noise(0, 0))
    of_spots = spots_normals(noise.spots, *shard.kept["spots"].shape[:2]).cpu()
    normals = {name: of_spots[:, places] for name, places in PLACES_IN_A_ROW.items()}
    normals |= shard.blocks[0].split(noise.shared[0].cpu())
    stock, args = stocks_model(problem)

    loss = shard.step(noise, 0, 0, with_value=True)

    expected_loss = -expected_elbo(stock.model, args, parameters, normals)
    expected_loss.backward()
    assert relative_error(loss, expected_loss.detach()) < 1e-5
    for name, gradient in gradients_of_first_step(shard).items():
        assert relative_error(gradient, parameters[name].grad) < 1e-4, name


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

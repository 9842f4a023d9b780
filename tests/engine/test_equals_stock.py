"""The contract: for the same draw, our losses and gradients are the installed cell2location's."""

import numpy as np
import pyro
import pytest
import torch
import torch.nn.functional as F

from spotatlas.cli.simulate import make_reference, make_tissue
from spotatlas.config import Genes, Reference
from spotatlas.engine.elbo import Draw, loss_and_gradients
from spotatlas.engine.kernels.spots import PLACES_IN_A_ROW
from spotatlas.engine.ranks import Ranks
from spotatlas.engine.regression import GroupedRegression
from spotatlas.engine.shard import Shard
from spotatlas.inputs.reference.summary import load_reference_cells, summarise_reference
from spotatlas.model import cell2location
from tests.engine.problems import gradients_of_first_step, simulated
from tests.kernels.cases import KERNELS, relative_error, spots_normals

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("stock")]


def stocks_model(problem):
    """Its module, and the arguments that it takes."""
    from spotatlas.engine.stock import build_model

    sizes = [len(section) for section in problem.sections]
    counts = torch.tensor(np.vstack([section.counts.toarray() for section in problem.sections])).float()
    section = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return build_model(problem).module, (counts, torch.arange(len(counts)), section[:, None])


def assert_same_start(states, stock, args):
    from spotatlas.engine.stock import posteriors

    pyro.clear_param_store()
    stock.guide(*args)
    theirs = posteriors(stock.guide)
    assert states.keys() == theirs.keys()
    for name, (loc, scale) in theirs.items():
        np.testing.assert_allclose(states[name][0], loc, atol=1e-5, err_msg=name, strict=True)
        np.testing.assert_allclose(F.softplus(states[name][1]), scale, atol=1e-5, err_msg=name)


def test_a_fit_starts_where_stocks_does():
    problem, _ = simulated()
    shard = Shard(problem, torch.device("cpu"), Ranks())
    assert_same_start(shard.by_site(shard.kept), *stocks_model(problem))


def expected_elbo(model, args, parameters, normals, further_term=None):
    """Pyro's densities at one draw, with each site's own term integrated by quadrature."""
    posterior = {name: (loc, F.softplus(raw)) for name, (loc, raw) in parameters.items()}
    draw = {name: (loc + scale * normals[name]).exp() for name, (loc, scale) in posterior.items()}
    sites = pyro.poutine.trace(pyro.poutine.condition(model, draw)).get_trace(*args).nodes
    elbo = sites["data_target"]["fn"].log_prob(sites["data_target"]["value"]).double().sum()
    if further_term:
        elbo = elbo + further_term(draw["w_sf"], None).sum()
    nodes, weights = np.polynomial.hermite_e.hermegauss(12)
    for name, (loc, scale) in posterior.items():
        for node, weight in zip(nodes, weights / weights.sum(), strict=True):
            z = (loc.double() + scale.double() * node).exp()
            entropy = -torch.distributions.LogNormal(loc, scale).log_prob(z).sum()
            elbo = elbo + weight * (sites[name]["fn"].log_prob(z).sum() + entropy)
    return elbo


def low_entropy(abundance, spots):
    shares = abundance / abundance.sum(1, keepdim=True)
    return 30 * (shares * shares.log()).sum(1)


@pytest.mark.parametrize("further_term", [None, low_entropy])
@pytest.mark.parametrize("kernel", KERNELS)
def test_mapping(request, monkeypatch, kernel, further_term):
    """A further prior on the abundances needs an entry in the model's list, and no word in any kernel."""
    if further_term:
        monkeypatch.setattr(cell2location, "abundance_terms", lambda _: [further_term])
    if kernel != "numba":
        request.getfixturevalue("without_numba")
    problem, _ = simulated(detection_alpha=np.array([20, 200, 50], np.float32))
    kernel_class, device = KERNELS[kernel]()
    shard, generator = Shard(problem, torch.device(device), Ranks(), kernel_class), torch.Generator().manual_seed(0)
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

    expected_loss = -expected_elbo(stock.model, args, parameters, normals, further_term)
    expected_loss.backward()
    assert relative_error(loss, expected_loss.detach()) < 1e-5
    for name, gradient in gradients_of_first_step(shard).items():
        assert relative_error(gradient, parameters[name].grad) < 1e-4, name


@pytest.mark.parametrize("covariates", [[], ["donor", "chemistry"]])
def test_regression(tmp_path, covariates):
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
    block, generator = model.start(summary.cluster_means()), torch.Generator().manual_seed(0)
    assert_same_start(block.split(block.parameters), stock.module, stock_args)
    block.parameters += 0.3 * torch.randn(block.parameters.shape, generator=generator)  # or many gradients vanish
    parameters = {name: rows.clone().requires_grad_() for name, rows in block.split(block.parameters).items()}
    noise = torch.randn(block.parameters.shape[1], generator=generator)

    loss = loss_and_gradients(model.step_terms, [Draw(block, noise)], with_value=True)

    expected_loss = -expected_elbo(stock.module.model, stock_args, parameters, block.split(noise))
    expected_loss.backward()
    assert relative_error(loss, expected_loss.detach()) < 1e-5
    for name, gradient in block.split(block.parameters.grad).items():
        assert relative_error(gradient, parameters[name].grad) < 1e-4, name

"""cell2location's reference regression, from sufficient statistics.

A cell's mean depends only on its group (type, batch, covariates), and alpha only on the gene. So n cells with
summed counts X add `X log t - (X + n alpha) log1p(t)`, where t = mean / alpha, and the gamma-function terms
come from a histogram. Training is then full batch, at a cost that does not grow with the cells.
"""

import math
from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from spotatlas.core.errors import UserError
from spotatlas.engine.block import Adam, Block, starting_at
from spotatlas.engine.devices import claim_device
from spotatlas.engine.elbo import Draw, Gradients, loss_and_gradients
from spotatlas.engine.interface import Hardware
from spotatlas.engine.kernels.histogram import Histogram
from spotatlas.engine.kernels.likelihood import SMALLEST_DISPERSION
from spotatlas.engine.priors import Priors, prior_means, priors_given
from spotatlas.engine.progress import Progress
from spotatlas.inputs.reference.summary import ReferenceSummary
from spotatlas.model.cell2location import REGRESSION

STOCK_EPOCHS, STOCK_CELLS_PER_STEP, STOCK_RATE = 250, 2500, 0.002
_USUAL_STEPS, _HIGHEST_RATE = 500, 0.08
_BLOCK_ENTRIES = 2**17  # of groups x genes: stays in cache
_CPU = torch.device("cpu")


class GroupedRegression:
    def __init__(self, summary: ReferenceSummary) -> None:
        n_types, n_batches, *n_levels = (summary.groups.max(axis=0) + 1).tolist()
        self._n_genes = len(summary.genes)
        self._sizes = {
            "types": n_types,
            "sections": n_batches,
            "covariate levels": sum(n_levels),
            "genes": self._n_genes,
        }
        groups = torch.as_tensor(summary.groups, dtype=torch.int64)
        self._type, self._batch = groups[:, 0], groups[:, 1]
        levels = [F.one_hot(groups[:, 2 + i], n).float() for i, n in enumerate(n_levels)]
        self._design = torch.cat([torch.empty(len(groups), 0), *levels], dim=1)
        self._n_cells = torch.as_tensor(summary.n_cells, dtype=torch.float32)[:, None]
        self._sums = torch.as_tensor(summary.sums, dtype=torch.float32)
        self._histogram = Histogram(*summary.histogram, _CPU)
        self.with_value = True

    def start(self, cluster_means: np.ndarray) -> Block:
        """Where cell2location does."""
        means = prior_means(REGRESSION, {}, self._sizes, _CPU)
        means["per_cluster_mu_fg"] = torch.as_tensor(cluster_means, dtype=torch.float32) + 1e-4
        return Block({name: starting_at(mean) for name, mean in means.items() if len(mean)})

    def step_terms(self, draw: Mapping[str, Tensor]) -> tuple[Priors, Tensor, Gradients]:
        effects = draw.get("detection_tech_gene_tg", torch.empty(0, self._n_genes))
        dispersion = draw["alpha_g_inverse"].square().clamp_min(SMALLEST_DISPERSION)
        inputs = draw["per_cluster_mu_fg"], draw["s_g_gene_add"], draw["detection_mean_y_e"], effects, dispersion
        with torch.no_grad():
            value, gradients = self._sweep(*inputs)
        upstream = [(each, gradient) for each, gradient in zip(inputs, gradients, strict=True) if each.requires_grad]
        return priors_given(REGRESSION, draw, _CPU), value, upstream

    def _sweep(
        self, expression: Tensor, ambient: Tensor, detection: Tensor, effects: Tensor, dispersion: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        gradients = [torch.zeros_like(tensor) for tensor in (expression, ambient, detection, effects)]
        d_expression, d_ambient, d_detection, d_effects = gradients
        alpha = dispersion.double().reciprocal()
        value, d_alpha = (
            self._histogram.value(alpha) if self.with_value else alpha.new_zeros(()),
            self._histogram.gradient(alpha),
        )
        height = max(1, _BLOCK_ENTRIES // self._n_genes)
        groups = self._type, self._batch, self._design, self._n_cells, self._sums
        for cell_type, batch, design, n, sums in zip(*(tensor.split(height) for tensor in groups), strict=True):
            u = expression.index_select(0, cell_type).add_(ambient.index_select(0, batch))
            mean = u * detection[batch]
            if len(effects):
                effect = design @ effects
                mean *= effect
            t = mean * dispersion
            q = torch.addcmul(sums, n, mean, value=-1).div_(1 + t)  # the gradient for log(mean)
            d_u = torch.div(q, u, out=u)
            d_expression.index_add_(0, cell_type, d_u)
            d_ambient.index_add_(0, batch, d_u)
            d_detection.index_add_(0, batch, q.sum(1, keepdim=True))
            if len(effects):
                d_effects.addmm_(design.T, q / effect)
            log1p_sum = n.T @ t.log1p()
            d_alpha -= log1p_sum + q.sum(0) * dispersion
            if self.with_value:
                value -= (sums * t.reciprocal().log1p()).sum(dtype=torch.float64) + (log1p_sum * alpha).sum()
        d_detection /= detection
        return value, [*gradients, (-d_alpha * alpha * alpha).float()]


def stock_steps(n_cells: int) -> int:
    return STOCK_EPOCHS * math.ceil(n_cells / STOCK_CELLS_PER_STEP)


def schedule(n_cells: int) -> tuple[int, float]:
    """Steps and rate. cell2location stops short of convergence, and where it stops is part of its answer: what decides
    that is the sum of its rates, which fewer and longer steps keep."""
    distance = stock_steps(n_cells) * STOCK_RATE
    steps = max(min(stock_steps(n_cells), _USUAL_STEPS), math.ceil(distance / _HIGHEST_RATE))
    return steps, distance / steps


def fit_regression(summary: ReferenceSummary, *, start: np.ndarray, hardware: Hardware, seed: int) -> np.ndarray:
    """Types x genes: the posterior mean of `per_cluster_mu_fg`. `start` is the cluster means."""
    claim_device(Hardware("cpu", hardware.threads))
    model = GroupedRegression(summary)
    optimiser = Adam(model.start(start), betas=(0.9, 0.999))
    generator, progress = torch.Generator().manual_seed(seed), Progress()
    n_steps, rate = schedule(int(summary.n_cells.sum()))
    for step in range(1, n_steps + 1):
        model.with_value = step % 25 == 0 or step == n_steps
        draw = Draw(optimiser.block, torch.randn(optimiser.block.parameters.shape[1], generator=generator))
        loss = loss_and_gradients(model.step_terms, [draw], with_value=model.with_value)
        optimiser.step(step - 1, rate)
        if model.with_value:
            progress.report(step, n_steps, float(loss))
    signatures = optimiser.block.means()["per_cluster_mu_fg"].numpy()
    if not np.isfinite(signatures).all():
        raise UserError("The reference regression diverged. Set reference.method to means in config/config.yaml.")
    return signatures

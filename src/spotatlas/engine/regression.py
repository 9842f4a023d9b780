"""cell2location's reference regression, from sufficient statistics.

A cell's mean depends only on its group (type, batch, covariates), and alpha only on the gene. So n cells with
summed counts X add `X log t - (X + n alpha) log1p(t)`, where t = mean / alpha, and the gamma-function terms
come from a histogram. Training is then full batch, at a cost that does not grow with the cells.
"""

import logging
import math
from collections.abc import Mapping

import numpy as np
import pyro
import torch
import torch.nn.functional as F
from torch import Tensor

from spotatlas.core.errors import UserError
from spotatlas.engine.adam import Adam
from spotatlas.engine.devices import claim_device
from spotatlas.engine.elbo import Draw, Priors, loss_and_gradients
from spotatlas.engine.guide import Guide, Sites, posteriors
from spotatlas.engine.interface import Hardware
from spotatlas.engine.kernels.gradients import with_gradients
from spotatlas.engine.kernels.histogram import Histogram
from spotatlas.engine.kernels.likelihood import SMALLEST_DISPERSION
from spotatlas.engine.progress import Progress
from spotatlas.engine.stock_models import StockRegression
from spotatlas.inputs.reference.summary import ReferenceSummary

log = logging.getLogger(__name__)

STOCK_EPOCHS, STOCK_CELLS_PER_STEP, STOCK_RATE = 250, 2500, 0.002
_USUAL_STEPS, _HIGHEST_RATE = 500, 0.08
_BLOCK_ENTRIES = 2**17  # of groups x genes: stays in cache


class GroupedRegression(StockRegression):
    def __init__(self, summary: ReferenceSummary) -> None:
        n_types, n_batches, *n_levels = (summary.groups.max(axis=0) + 1).tolist()
        super().__init__(1, len(summary.genes), n_types, n_batches, n_extra_categoricals=n_levels or None)
        groups = torch.as_tensor(summary.groups, dtype=torch.int64)
        self._type, self._batch = groups[:, 0], groups[:, 1]
        levels = [F.one_hot(groups[:, 2 + i], n).float() for i, n in enumerate(n_levels)]
        self._design = torch.cat([torch.empty(len(groups), 0), *levels], dim=1)
        self._n_cells = torch.as_tensor(summary.n_cells, dtype=torch.float32)[:, None]
        self._sums = torch.as_tensor(summary.sums, dtype=torch.float32)
        self._histogram = Histogram(*summary.histogram, torch.device("cpu"))
        self.with_value = True
        # The parent cannot leave out its likelihood, so it is given one cell and that site is hidden.
        first = torch.zeros(1, 1, dtype=torch.int64)
        self.args = torch.zeros(1, self.n_vars), first[0], first, first, first.expand(1, len(n_levels))

    def forward(self, *args: Tensor) -> None:
        with pyro.poutine.block(hide=["data_target"]), Sites() as site:
            super().forward(*args)
        effects = site["detection_tech_gene_tg"] if self.n_extra_categoricals else torch.empty(0, self.n_vars)
        dispersion = site["alpha_g_inverse"].square().clamp_min(SMALLEST_DISPERSION)
        inputs = site["per_cluster_mu_fg"], site["s_g_gene_add"], site["detection_mean_y_e"], effects, dispersion
        with torch.no_grad():
            value, gradients = self._sweep(*inputs)
        pyro.factor("counts", with_gradients(value, inputs, gradients))

    def step_terms(self, draw: Mapping[str, Tensor]) -> tuple[Priors, Tensor]:
        with pyro.validation_enabled(False), Sites(draw) as sites:
            self.forward(*self.args)
        return {name: sites.prior(name) for name in draw}, sites.seen["counts"]["fn"].log_factor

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
        height = max(1, _BLOCK_ENTRIES // self.n_vars)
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
    guide = Guide(model, model.args, {"per_cluster_mu_fg": torch.as_tensor(start, dtype=torch.float32) + 1e-4})
    optimiser = Adam(guide.block(guide.site_names), betas=(0.9, 0.999))
    generator, progress = torch.Generator().manual_seed(seed), Progress()
    n_steps, rate = schedule(int(summary.n_cells.sum()))
    for step in range(1, n_steps + 1):
        model.with_value = step % 25 == 0 or step == n_steps
        draw = Draw(optimiser.block, torch.randn(optimiser.block.parameters.shape[1], generator=generator))
        loss = loss_and_gradients(model.step_terms, [draw], with_value=model.with_value)
        optimiser.step(step - 1, rate)
        if model.with_value:
            progress.report(step, n_steps, float(loss))
    signatures = posteriors(guide)["per_cluster_mu_fg"].mean()
    if not np.isfinite(signatures).all():
        raise UserError("The reference regression diverged. Set reference.method to means in config/config.yaml.")
    return signatures

"""cell2location's mapping model, with its priors as they are and its likelihood from a kernel."""

from collections.abc import Mapping
from typing import Any

import pyro
import torch
from torch import Tensor

from spotatlas.engine.elbo import Priors, Sites
from spotatlas.engine.fit import GROUP_LOADINGS
from spotatlas.engine.kernels.likelihood import Likelihood
from spotatlas.engine.stock_models import StockMapping

_CELLS_IF_NO_NUCLEUS = 0.5  # such a spot still has RNA, from cells whose nuclei lie outside it
_SPREAD_OF_SPOTS = 1  # of the log of their cells: a count with this error moves its spot's prior halfway
# The prior on abundance favours few cells. With a weight of 1, the fitted totals end further from the counts than
# the counts' own error allows.
_WEIGHT_OF_COUNTS = 4
_TINY = 1e-12


class MappingWithPurity(StockMapping):
    """The prior of a spot falls by `purity` times the entropy of its proportions. At 0, this is the parent."""

    def __init__(self, *, purity: float = 0, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._purity = purity

    def forward(self, x_data: Tensor, idx: Tensor, batch_index: Tensor) -> None:
        with Sites() as sites:
            super().forward(x_data, idx, batch_index)
        pyro.factor("further_terms", self._further_terms({name: sites[name] for name in sites.seen}))

    def _further_terms(self, draw: Mapping[str, Tensor]) -> Tensor:
        abundance = draw["w_sf"]
        if not self._purity:
            return abundance.new_zeros(())
        shares = abundance / abundance.sum(1, keepdim=True)
        return self._purity * (shares * (shares + _TINY).log()).sum()


class FusedMapping(MappingWithPurity):
    """Its `forward` gives the guide its sites, and is what `step_terms` is tested against."""

    training_wo_observed = training_wo_initial = True  # the parent's own switch for leaving out its likelihood
    likelihood: Likelihood
    N_cells_per_location: Tensor
    _nuclei: tuple[Tensor, Tensor] | None = None

    def observe_nuclei(self, counts: Tensor, error: float, *, usual: float) -> None:
        """Centre each spot's prior on its count, and take that as a log-normal observation of the spot's total
        abundance. NaN: not counted."""
        precision = torch.where(counts.isnan(), 0, error**-2)
        counts = counts.nan_to_num(1).clamp_min(_CELLS_IF_NO_NUCLEUS)
        trust = precision / (precision + _SPREAD_OF_SPOTS**-2)
        self.N_cells_per_location = (self.N_cells_per_location * (counts / usual) ** trust)[:, None]
        self._nuclei = counts.log(), _WEIGHT_OF_COUNTS * precision

    def step_terms(self, draw: Mapping[str, Tensor]) -> tuple[Priors, Tensor]:
        """The model without Pyro, whose overhead is most of a small step, and without its spots x sections matrix."""
        one, section = self.ones, self.likelihood.counts.section
        gene_shape, ambient_shape = draw["m_g_alpha_e_inv"] ** -2, draw["s_g_gene_add_alpha_e_inv"] ** -2
        n_groups, n_types = draw["b_s_groups_per_location"], draw["k_r_factors_per_groups"]
        evenness, sharpness = self.detection_hyp_prior_alpha, self.w_sf_mean_var_ratio_tensor
        priors = {
            "m_g_mean": (self.m_g_mu_mean_var_ratio_hyp * self.m_g_mu_hyp, self.m_g_mu_mean_var_ratio_hyp),
            "m_g_alpha_e_inv": (one, self.m_g_alpha_hyp_mean),
            "m_g": (gene_shape, gene_shape / draw["m_g_mean"]),
            "n_s_cells_per_location": (
                self.N_cells_per_location * self.N_cells_mean_var_ratio,
                self.N_cells_mean_var_ratio,
            ),
            "b_s_groups_per_location": (self.B_groups_per_location, one),
            GROUP_LOADINGS: (n_groups / self.n_groups, n_groups / draw["n_s_cells_per_location"]),
            "k_r_factors_per_groups": (self.factors_per_groups, one),
            "x_fr_group2fact": (n_types / self.n_factors, n_types),
            "w_sf": (draw[GROUP_LOADINGS] @ (draw["x_fr_group2fact"] * sharpness), sharpness),
            "detection_mean_y_e": (self.detection_mean_hyp_prior_alpha, self.detection_mean_hyp_prior_beta),
            "detection_y_s": (evenness[section], (evenness / draw["detection_mean_y_e"]).index_select(0, section)),
            "s_g_gene_add_alpha_hyp": (self.gene_add_alpha_hyp_prior_alpha, self.gene_add_alpha_hyp_prior_beta),
            "s_g_gene_add_mean": (self.gene_add_mean_hyp_prior_alpha, self.gene_add_mean_hyp_prior_beta),
            "s_g_gene_add_alpha_e_inv": (one, draw["s_g_gene_add_alpha_hyp"]),
            "s_g_gene_add": (ambient_shape, ambient_shape / draw["s_g_gene_add_mean"]),
            "alpha_g_phi_hyp": (self.alpha_g_phi_hyp_prior_alpha, self.alpha_g_phi_hyp_prior_beta),
            "alpha_g_inverse": (one, draw["alpha_g_phi_hyp"]),
        }
        return priors, self._further_terms(draw)

    def _further_terms(self, draw: Mapping[str, Tensor]) -> Tensor:
        log_density = super()._further_terms(draw) + self.likelihood(
            draw["w_sf"],
            draw["detection_y_s"][:, 0],
            self.cell_state * draw["m_g"],
            draw["s_g_gene_add"],
            draw["alpha_g_inverse"].square(),
        )
        if not self._nuclei:
            return log_density
        log_counts, precision = self._nuclei
        return log_density - (precision * (draw["w_sf"].sum(1).log() - log_counts).square()).sum() / 2

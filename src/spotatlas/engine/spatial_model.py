"""The priors of cell2location's mapping model, under its names. A test holds them to the installed package's.

They are written out because importing that package takes longer than many a fit.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from spotatlas.engine.elbo import Priors
from spotatlas.engine.fit import GROUP_LOADINGS
from spotatlas.engine.interface import Problem
from spotatlas.engine.kernels import spots
from spotatlas.engine.kernels.spots import GROUPS_PER_SPOT, N_GROUPS, SpotPriors
from spotatlas.engine.priors import Hyperpriors

_CELLS_IF_NO_NUCLEUS = 0.5  # such a spot still has RNA, from cells whose nuclei lie outside it
_SPREAD_OF_SPOTS = 1  # of the log of their cells: a count with this error moves its spot's prior halfway
# The prior on abundance favours few cells. With a weight of 1, the fitted totals end further from the counts than
# the counts' own error allows.
_WEIGHT_OF_COUNTS = 4
_LARGE_BACKGROUND, _SHAPE_OF_LARGE_BACKGROUND = 0.015, 0.3  # as a share of the counts, and of its Gamma prior

PLACES_IN_A_ROW = {
    "n_s_cells_per_location": slice(spots.CELLS, spots.CELLS + 1),
    "b_s_groups_per_location": slice(spots.GROUPS, spots.GROUPS + 1),
    "detection_y_s": slice(spots.DETECTION, spots.DETECTION + 1),
    GROUP_LOADINGS: slice(spots.LOADINGS, spots.ABUNDANCE),
    "w_sf": slice(spots.ABUNDANCE, None),
}


class SpatialModel:
    def __init__(self, problem: Problem, device: torch.device) -> None:
        self._problem, self._device = problem, device
        self._hyper = Hyperpriors.named(problem.priors, problem.cells_per_spot)
        numbers = 1, 3, 9, 10, 10 / problem.detection_mean, self._hyper.background_rate
        self._numbers = torch.tensor(numbers, dtype=torch.float32, device=device).unbind()

    def shared_priors(self, draw: Mapping[str, Tensor]) -> Priors:
        one, three, nine, ten, detection_rate, background_rate = self._numbers
        gene_shape, ambient_shape = draw["m_g_alpha_e_inv"] ** -2, draw["s_g_gene_add_alpha_e_inv"] ** -2
        types_per_group = draw["k_r_factors_per_groups"]
        return {
            "m_g_mean": (one, one),
            "m_g_alpha_e_inv": (one, three),
            "m_g": (gene_shape, gene_shape / draw["m_g_mean"]),
            "k_r_factors_per_groups": (one, one),
            "x_fr_group2fact": (types_per_group / self._problem.signatures.shape[1], types_per_group),
            "detection_mean_y_e": (ten, detection_rate),
            "s_g_gene_add_alpha_hyp": (nine, three),
            "s_g_gene_add_mean": (one, background_rate),
            "s_g_gene_add_alpha_e_inv": (one, draw["s_g_gene_add_alpha_hyp"]),
            "s_g_gene_add": (ambient_shape, ambient_shape / draw["s_g_gene_add_mean"]),
            "alpha_g_phi_hyp": (nine, three),
            "alpha_g_inverse": (one, draw["alpha_g_phi_hyp"]),
        }

    def shared_start(self) -> dict[str, Tensor]:
        """Each site's prior mean, given its parents'."""
        (n_genes, n_types), n_sections = self._problem.signatures.shape, len(self._problem.sections)
        shapes = {
            "m_g": (1, n_genes),
            "k_r_factors_per_groups": (N_GROUPS, 1),
            "x_fr_group2fact": (N_GROUPS, n_types),
            **dict.fromkeys(["detection_mean_y_e", "s_g_gene_add_mean", "s_g_gene_add_alpha_e_inv"], (n_sections, 1)),
            **dict.fromkeys(["s_g_gene_add", "alpha_g_inverse"], (n_sections, n_genes)),
            **dict.fromkeys(["m_g_mean", "m_g_alpha_e_inv", "s_g_gene_add_alpha_hyp", "alpha_g_phi_hyp"], (1, 1)),
        }
        means = dict.fromkeys(shapes, self._numbers[0])
        for _generation in range(3):
            means = {name: shape / rate for name, (shape, rate) in self.shared_priors(means).items()}
        return {name: means[name].expand(shapes[name]) for name in sorted(shapes)}

    def large_background(self) -> dict[str, Tensor]:
        """Means of the background's sites from which each gene is free to rise to a level of its own."""
        levels = _LARGE_BACKGROUND * self._problem.cells_per_spot * self._problem.signatures.mean(axis=1)
        by_gene = torch.tensor(levels + 1e-3 * levels.mean(), device=self._device)
        unevenness = self._numbers[0] * _SHAPE_OF_LARGE_BACKGROUND**-0.5
        return {"s_g_gene_add": by_gene, "s_g_gene_add_mean": by_gene.mean(), "s_g_gene_add_alpha_e_inv": unevenness}

    def spot_priors(self, section: Tensor, own: slice) -> SpotPriors:
        """A count of nuclei centres its spot's prior, and is a log-normal observation of the spot's total abundance."""
        problem, hyper = self._problem, self._hyper
        nuclei, precision = (
            torch.ones(len(section), device=self._device),
            torch.zeros(len(section), device=self._device),
        )
        if problem.nuclei is not None and problem.nuclei_error:
            nuclei = torch.tensor(problem.nuclei[own].astype(np.float32), device=self._device)
            precision = torch.where(nuclei.isnan(), 0, problem.nuclei_error**-2)
            nuclei = nuclei.nan_to_num(1).clamp_min(_CELLS_IF_NO_NUCLEUS)
        trust = precision / (precision + _SPREAD_OF_SPOTS**-2)
        return SpotPriors(
            usual_cells=hyper.cells * (nuclei / problem.cells_per_spot) ** trust,
            evenness=torch.tensor(problem.detection_alpha.astype(np.float32), device=self._device)[section],
            log_nuclei=nuclei.log(),
            nuclei_precision=_WEIGHT_OF_COUNTS * precision,
            certainty=hyper.certainty,
            sharpness=hyper.sharpness,
            purity=hyper.purity,
        )

    def spot_start(self, priors: SpotPriors) -> dict[str, Tensor]:
        cells = priors.usual_cells[:, None]
        return {
            "n_s_cells_per_location": cells,
            "b_s_groups_per_location": torch.full_like(cells, GROUPS_PER_SPOT),
            "detection_y_s": torch.full_like(cells, self._problem.detection_mean),
            GROUP_LOADINGS: cells / N_GROUPS,
            "w_sf": cells / self._problem.signatures.shape[1],
        }

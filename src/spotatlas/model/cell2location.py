"""cell2location's models of spots and of reference cells, under that package's names for their sites.

Tests hold both to the installed package, which takes longer to import than many a fit takes. All of this computes on
PyTorch's tensors but does not import torch, so the steps after training can read the tables too.

A count of gene g in spot s of section e is negative binomial, with 1 / alpha = alpha_g_inverse[e, g] ** 2 and the mean

    detection_y_s[s] * (m_g[g] * (w_sf @ signatures)[s, g] + s_g_gene_add[e, g])
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from spotatlas.core.lognormal import LogNormal

if TYPE_CHECKING:
    from torch import Tensor

N_GROUPS = 50  # of types that live together
GROUPS_PER_SPOT = 7.0
ABUNDANCE_RATE = 5.0  # w_sf_mean_var_ratio

_CELLS_IF_NO_NUCLEUS = 0.5  # such a spot still has RNA, from cells whose nuclei lie outside it
_SPREAD_OF_SPOTS = 1  # of the log of their cells: a count with this error moves its spot's prior halfway
# The prior on abundance favours few cells. With a weight of 1, the fitted totals end further from the counts than
# the counts' own error allows.
_WEIGHT_OF_COUNTS = 4


def _geometric_mean(chunks: LogNormal) -> LogNormal:
    """Also for the groups of types. That evens out a group that one chunk's few spots have made their own."""
    return LogNormal(chunks.loc.mean(axis=0), chunks.scale.mean(axis=0))


def _root_mean_square(chunks: LogNormal) -> LogNormal:
    """For a site whose square is a variance."""
    return LogNormal(np.log(np.exp(2 * chunks.loc).mean(axis=0)) / 2, chunks.scale.mean(axis=0))


def _median_total(chunks: LogNormal) -> LogNormal:
    """A section's background ends either near nothing or large, so a mean of its totals would be neither."""
    means = chunks.mean().clip(1e-30)
    totals = means.sum(axis=1, keepdims=True)
    profiles = means / totals
    scale = np.average(chunks.scale, axis=0, weights=profiles)
    return LogNormal(np.log(profiles.mean(axis=0) * np.median(totals)) - scale**2 / 2, scale)


class Site(NamedTuple):
    """A positive quantity. In a table, each comes after those on which its prior depends."""

    axes: tuple[str | None, str | None]  # None has the length 1
    prior: Callable[[Any], tuple[Any, Any]]  # a Gamma's shape and rate, from a namespace of the other sites and data
    pool: Callable[[LogNormal], LogNormal] = _geometric_mean  # joins the chunks' estimates, along a new first axis


def _gamma(*, shape: Any, mean: Any) -> tuple[Any, Any]:
    return shape, shape / mean


_BACKGROUND = {
    "s_g_gene_add_alpha_hyp": Site((None, None), lambda _: (9, 3)),
    "s_g_gene_add_mean": Site(("sections", None), lambda _: (1, 100)),
    "s_g_gene_add_alpha_e_inv": Site(("sections", None), lambda q: (1, q.s_g_gene_add_alpha_hyp)),
    "s_g_gene_add": Site(
        ("sections", "genes"),
        lambda q: _gamma(shape=q.s_g_gene_add_alpha_e_inv**-2, mean=q.s_g_gene_add_mean),
        _median_total,
    ),
}

# Their data are `n_types` and `detection_mean`.
SHARED = {
    "m_g_mean": Site((None, None), lambda _: (1, 1)),
    "m_g_alpha_e_inv": Site((None, None), lambda _: (1, 3)),
    "m_g": Site((None, "genes"), lambda q: _gamma(shape=q.m_g_alpha_e_inv**-2, mean=q.m_g_mean)),
    "k_r_factors_per_groups": Site(("groups", None), lambda _: (1, 1)),
    "x_fr_group2fact": Site(
        ("groups", "types"), lambda q: (q.k_r_factors_per_groups / q.n_types, q.k_r_factors_per_groups)
    ),
    "detection_mean_y_e": Site(("sections", None), lambda q: _gamma(shape=10, mean=q.detection_mean)),
    **_BACKGROUND,
    "alpha_g_phi_hyp": Site((None, None), lambda _: (9, 3)),
    "alpha_g_inverse": Site(("sections", "genes"), lambda q: (1, q.alpha_g_phi_hyp), _root_mean_square),
}

# Their data are a `SpotData`. The CPU's kernel has these five priors built in, and a test holds it to this table.
OF_SPOTS = {
    "n_s_cells_per_location": Site(("spots", None), lambda q: (q.expected_cells[:, None], 1)),
    "b_s_groups_per_location": Site(("spots", None), lambda _: (GROUPS_PER_SPOT, 1)),
    "detection_y_s": Site(
        ("spots", None),
        lambda q: _gamma(shape=q.detection_alpha[:, None], mean=q.detection_mean_y_e.index_select(0, q.section)),
    ),
    "z_sr_groups_factors": Site(
        ("spots", "groups"),
        lambda q: (q.b_s_groups_per_location / N_GROUPS, q.b_s_groups_per_location / q.n_s_cells_per_location),
    ),
    "w_sf": Site(
        ("spots", "types"), lambda q: (q.z_sr_groups_factors @ (q.x_fr_group2fact * ABUNDANCE_RATE), ABUNDANCE_RATE)
    ),
}

# The regression of the reference's cells. Its sections are their batches.
REGRESSION = {
    "per_cluster_mu_fg": Site(("types", "genes"), lambda _: (1, 1)),
    "detection_tech_gene_tg": Site(("covariate levels", "genes"), lambda _: (200, 200)),
    "detection_mean_y_e": Site(("sections", None), lambda _: (1, 1)),
    **_BACKGROUND,
    "alpha_g_phi_hyp": SHARED["alpha_g_phi_hyp"],
    "alpha_g_inverse": SHARED["alpha_g_inverse"]._replace(axes=(None, "genes")),
}


class SpotData(NamedTuple):
    """What is known of each spot beside its counts."""

    section: Tensor
    expected_cells: Tensor
    detection_alpha: Tensor
    log_nuclei: Tensor | None = None
    nuclei_precision: Tensor | None = None  # 0 where they were not counted

    def with_nuclei(self, counted: Tensor, error: float) -> SpotData:
        """A count also centres its spot's prior. `counted` is NaN where there is none."""
        precision = ~counted.isnan() * error**-2
        nuclei = counted.nan_to_num(1).clamp_min(_CELLS_IF_NO_NUCLEUS)
        trust = precision / (precision + _SPREAD_OF_SPOTS**-2)
        return self._replace(
            expected_cells=self.expected_cells * (nuclei / self.expected_cells) ** trust,
            log_nuclei=nuclei.log(),
            nuclei_precision=_WEIGHT_OF_COUNTS * precision,
        )


def counted_nuclei(abundance: Tensor, spots: SpotData) -> Tensor:
    """A count of nuclei is a log-normal observation of its spot's total abundance."""
    assert spots.log_nuclei is not None
    assert spots.nuclei_precision is not None
    return -spots.nuclei_precision * (abundance.sum(1).log() - spots.log_nuclei).square() / 2


def abundance_terms(spots: SpotData) -> list[Callable[[Tensor, SpotData], Tensor]]:
    """Further terms of each spot's log prior, as functions of w_sf. The engine takes their gradients by autograd."""
    return [counted_nuclei] if spots.log_nuclei is not None else []

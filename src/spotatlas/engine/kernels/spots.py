"""What the two ways of training the spots' own sites take and give.

A spot's latent variables are one row: its numbers of cells and of groups, its detection, its loadings on the groups,
and its abundance of each type. Each has six numbers: a location, a scale before the softplus, and Adam's two moments
of both.
"""

from typing import NamedTuple

from torch import Tensor

from spotatlas.model.cell2location import N_GROUPS

CELLS, GROUPS, DETECTION, LOADINGS = range(4)  # places in a row
ABUNDANCE = LOADINGS + N_GROUPS
PLACES_IN_A_ROW = {
    "n_s_cells_per_location": slice(CELLS, CELLS + 1),
    "b_s_groups_per_location": slice(GROUPS, GROUPS + 1),
    "detection_y_s": slice(DETECTION, DETECTION + 1),
    "z_sr_groups_factors": slice(LOADINGS, ABUNDANCE),
    "w_sf": slice(ABUNDANCE, None),
}
BETAS = (0.9, 0.97)

# Only rare, extreme draws hold the scale of a spot's group loadings down, and Adam discounts those. Left alone, a
# large loading also grows wide, and drags its spot to thousands of cells. So the scale (before its softplus) has a
# limit, and so has its sum with the location. Sound fits end near 1.5 and 0.
WIDEST_LOADING, HIGHEST_LOADING, NARROWEST_LIMIT = 2.4, 2.0, -1.0


class Given(NamedTuple):
    """What the spots' step needs from the rest of the model, at the same draw."""

    group_types: Tensor  # groups x types
    detection_mean: Tensor  # sections x 1
    d_amounts: Tensor  # the gradients of the likelihood, and of any further terms
    d_detection: Tensor


class SpotTerms(NamedTuple):
    """The spots' part of the ELBO, without the likelihood, and its gradients."""

    value: Tensor
    d_group_types: Tensor
    d_detection_mean: Tensor

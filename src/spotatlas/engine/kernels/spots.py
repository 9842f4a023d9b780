"""What the two ways of training the spots' own sites take and give.

A spot's latent variables are one row: its numbers of cells and of groups, its detection, its loadings on the groups,
and its abundance of each type. Each has six numbers: a location, a scale before the softplus, and Adam's two moments
of both. In cell2location's model, with Gamma(shape, rate):

    cells ~ Gamma(usual cells * certainty, certainty)         groups ~ Gamma(7, 1)
    loadings ~ Gamma(groups / 50, groups / cells)             detection ~ Gamma(evenness, evenness / its section's mean)
    abundance ~ Gamma(sharpness * loadings @ types of the groups, sharpness)
"""

from typing import Any, NamedTuple, Protocol

from torch import Tensor

N_GROUPS, GROUPS_PER_SPOT = 50, 7.0
CELLS, GROUPS, DETECTION, LOADINGS = range(4)  # places in a row
ABUNDANCE = LOADINGS + N_GROUPS
BETAS = (0.9, 0.97)
TINY_SHARE = 1e-12

# Only rare, extreme draws hold the scale of a spot's group loadings down, and Adam discounts those. Left alone, a
# large loading also grows wide, and drags its spot to thousands of cells. So the scale (before its softplus) has a
# limit, and so has its sum with the location. Sound fits end near 1.5 and 0.
WIDEST_LOADING, HIGHEST_LOADING, NARROWEST_LIMIT = 2.4, 2.0, -1.0


class SpotPriors(NamedTuple):
    """The tensors have a value for each spot."""

    usual_cells: Tensor
    evenness: Tensor
    log_nuclei: Tensor  # observes the log of the summed abundance
    nuclei_precision: Tensor  # 0 where they were not counted
    certainty: float
    sharpness: float
    purity: float  # the log prior falls by this times the entropy of the proportions


class Given(NamedTuple):
    """What the spots' step needs from the rest of the model, at the same draw."""

    group_types: Tensor  # groups x types
    detection_mean: Tensor  # spots
    d_amounts: Tensor  # the likelihood's gradients
    d_detection: Tensor


class SpotTerms(NamedTuple):
    """The spots' part of the ELBO, without the likelihood, and its gradients."""

    value: Tensor
    d_group_types: Tensor
    d_detection_mean: Tensor  # spots


class SpotSites(Protocol):
    def noise(self, generator: Any) -> Any:
        """Standard normals for all latent variables."""

    def draw(self, noise: Any, sign: int) -> tuple[Tensor, Tensor]:
        """The amounts and the detection of the draw that `sign` times `noise` gives."""

    def means(self) -> tuple[Tensor, Tensor]: ...

    def step(self, noise: Any, sign: int, given: Given, rates: Tensor, number: int, *, with_value: bool) -> SpotTerms:
        """Take Adam's step that has `number` steps before it, at a rate for each place in a row."""

    def is_finite(self) -> Tensor: ...

    def save(self, rows: Tensor) -> None:
        """Into spots x latent variables x 6."""

    def restore(self, rows: Tensor) -> None: ...

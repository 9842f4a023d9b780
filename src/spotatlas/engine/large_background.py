"""Make all backgrounds large at once, if the sections differ in ways that no type explains.

With cell2location's priors, a background is either near zero or large. It leaves the first state only after hundreds
or thousands of steps, and each section's at its own time, so a fit would end with some in each.
"""

import logging

import torch

from spotatlas.engine.schedule import Schedule
from spotatlas.engine.shard import Shard

log = logging.getLogger(__name__)
_DECIDED_AT = 100  # steps. The abundances and m_g have then explained what they can
# Left to learn, the backgrounds' prior widens until they take up what tells the types apart.
_HELD = "s_g_gene_add_mean", "s_g_gene_add_alpha_e_inv"
_MOST_MISFIT = 0.1  # the breast sections of eight patients have 0.18, and the other public sets under 0.06


def settle_background(shard: Shard, schedule: Schedule) -> None:
    """Call before each window."""
    if schedule.step == _DECIDED_AT and schedule.hold is None and shard.model.allows_background:
        share = misfit(shard)
        schedule.has_large_background = share > _MOST_MISFIT
        if schedule.has_large_background:
            log.info("The types leave %.0f%% of the counts unexplained: all sections get a background.", 100 * share)
            shard.start_afresh(shard.model.large_background())
    shard.held = _HELD if schedule.has_large_background else ()


def misfit(shard: Shard) -> float:
    """The share of the counts that would have to move to other genes for each section's totals to be met."""
    means, counts = shard.means(), shard.counts
    by_spot = torch.column_stack([means.amounts, means.detection, torch.ones_like(means.detection)])
    sums = by_spot.new_zeros(len(means.ambient), by_spot.shape[1]).index_add_(0, counts.section, by_spot)
    amounts, detection, n_spots = shard.ranks.sum(sums).split([shard.n_types, 1, 1], dim=1)
    observed = shard.ranks.sum(counts.totals.clone())
    expected = amounts @ shard.signatures.T * means.level + detection * means.ambient
    expected *= observed.sum(1, keepdim=True) / expected.sum(1, keepdim=True)
    by_chance = 2 * (expected + expected.square() * means.dispersion / n_spots).sqrt()
    return float(((observed - expected).abs() - by_chance).clamp_min(0).sum() / (2 * observed.sum()))

"""Make all backgrounds large at once, if the sections differ in ways that no type explains.

With cell2location's priors, a background is either near zero or large. It leaves the first state only after hundreds
or thousands of steps, and each section's at its own time, so a fit would end with some in each.
"""

import logging

import torch

from spotatlas.engine.interface import Problem
from spotatlas.engine.schedule import Schedule
from spotatlas.engine.shard import Shard

log = logging.getLogger(__name__)
_DECIDED_AT = 100  # steps
# Left to learn, the backgrounds' prior widens until they take up what tells the types apart.
_HELD = "s_g_gene_add_mean", "s_g_gene_add_alpha_e_inv"
_MOST_MISFIT = 0.07  # the breast sections of one patient have up to 0.04, and those of two or more 0.10 to 0.17
# The sections' uneven backgrounds pull this site down from 3 or more, to under 1.7 if they are large.
_HYPERPRIOR, _HYPERPRIOR_IF_LARGE = "s_g_gene_add_alpha_hyp", 2


def settle_background(problem: Problem, shard: Shard, schedule: Schedule) -> None:
    """Call before each window."""
    may_be_large = problem.priors == "cell2location" and "s_g_gene_add" not in problem.frozen
    if may_be_large and schedule.step == _DECIDED_AT and schedule.hold is None:
        if _HYPERPRIOR in problem.frozen:  # these sections join an atlas, and follow it
            schedule.has_large_background = problem.frozen[_HYPERPRIOR].mean().item() < _HYPERPRIOR_IF_LARGE
        else:
            schedule.has_large_background = misfit(shard) > _MOST_MISFIT
        if schedule.has_large_background:
            log.info("The sections differ in ways that no type explains, so all get a large background.")
            shard.start_afresh(shard.model.large_background())
    shard.held = _HELD if schedule.has_large_background else ()


def misfit(shard: Shard) -> float:
    """The share of the counts that would have to move to other genes for each section's totals to be met.

    A factor for a gene, or for a section, is no misfit: the fit has only not found it yet.
    """
    means, counts = shard.means(), shard.counts
    by_spot = torch.column_stack([means.amounts, means.detection, torch.ones_like(means.detection)])
    sums = by_spot.new_zeros(len(means.ambient), by_spot.shape[1]).index_add_(0, counts.section, by_spot)
    amounts, detection, n_spots = shard.ranks.sum(sums).split([shard.n_types, 1, 1], dim=1)
    observed = shard.ranks.sum(counts.totals.clone())
    expected = amounts @ shard.signatures.T * means.level + detection * means.ambient
    for axis in (1, 0) * 3:
        expected *= observed.sum(axis, keepdim=True) / expected.sum(axis, keepdim=True).clamp_min(1e-30)
    by_chance = 2 * (expected + expected.square() * means.dispersion / n_spots).sqrt()
    return float(((observed - expected).abs() - by_chance).clamp_min(0).sum() / (2 * observed.sum()))

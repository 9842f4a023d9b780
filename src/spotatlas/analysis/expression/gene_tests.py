"""The test of one type's genes in one contrast, from each section's estimates and their errors."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from spotatlas.analysis.contrasts import Contrast
from spotatlas.analysis.expression.moderation import moderated_fit
from spotatlas.analysis.limits import LEAST_GENE_SHARE
from spotatlas.analysis.linear_fits import Effects

NONE_IN_GROUP, NONE_IN_SECTION = "no count in a group", "no count in a section"
REASONS = [
    *("", "not measured", "too few cells", "too few counts", NONE_IN_GROUP, NONE_IN_SECTION),
    *("small share", "too uncertain"),
]
_SURE_COUNTS = 20  # expected in a section, for none to be no accident
_LEAST_COUNTS = 10  # of a gene, in the mean sample
_MOST_ERROR = 0.5  # of most samples' estimates, relative to the gene's level
_LEAST_GENES = 20  # for their median to set a sample's scale
# Abundances are estimates, and their errors do not shrink with more donors. These are standard deviations: of a
# level, and of the part of the other types' counts that is taken for this type's.
_OWN_BIAS, _LEAK = 0.07, 0.1


class SectionEstimates(NamedTuple):
    """Of one type, in a contrast's used sections. The first three are sections x genes, NaN if not measured."""

    level: np.ndarray
    variance: np.ndarray
    counts: np.ndarray  # of all types together
    amount: np.ndarray
    precision: np.ndarray


def compare_type_genes(contrast: Contrast, estimates: SectionEstimates) -> tuple[pd.DataFrame, np.ndarray]:
    """A row for each gene that is tested, indexed by its number; and for every gene, its place in `REASONS`."""
    weights = (contrast.members * estimates.precision).astype(np.float32)
    weights /= weights.sum(axis=1, keepdims=True)
    level, variance = weights @ estimates.level, weights**2 @ estimates.variance
    counts = estimates.counts.sum(axis=0)
    share = estimates.amount.astype(np.float32) @ estimates.level / counts.clip(1)

    # Both sides are pooled for these choices, so that they do not favour genes that happen to differ.
    error = np.sqrt(np.max([np.quantile(variance[side], 0.75, axis=0) for side in contrast.sides], axis=0))
    has_counts = counts >= _LEAST_COUNTS * len(level)
    zeros = _zeros(contrast, estimates)
    is_clear = has_counts & (error < _MOST_ERROR * level.mean(axis=0)) & ~np.any(list(zeros.values()), axis=0)
    failures = {
        "not measured": np.isnan(counts),
        "too few counts": ~has_counts,
        **zeros,
        "small share": share < LEAST_GENE_SHARE,
        "too uncertain": ~is_clear,
    }
    reasons = np.select(list(failures.values()), [REASONS.index(name) for name in failures]).astype(np.int8)
    tested = np.flatnonzero(reasons == 0)
    if not len(tested):
        return pd.DataFrame(), reasons

    logs, errors = _log_levels(level[:, is_clear].astype(float), variance[:, is_clear].astype(float), contrast.sides)
    own, combine = reasons[is_clear] == 0, contrast.to_replicates
    groups = [] if contrast.is_paired else contrast.sides
    effects = moderated_fit(contrast.predictors, combine @ logs[:, own], combine**2 @ errors[:, own], groups)
    effects = _widened(effects, np.hypot(_OWN_BIAS, _LEAK * _others_over_own(contrast, estimates, tested)))
    fold, margin = effects.size / np.log(2), effects.margin / np.log(2)
    table = {"log2_fold_change": fold, "p_value": effects.p_value, "ci_low": fold - margin, "ci_high": fold + margin}
    table |= {"error": effects.error / np.log(2), "degrees": effects.degrees}
    return pd.DataFrame(table | {"share_of_counts": share[tested].clip(max=1)}, tested), reasons


def _zeros(contrast: Contrast, estimates: SectionEstimates) -> dict[str, np.ndarray]:
    """The genes that a whole side lacks, and those that a section lacks although the rest of its side is rich in them.

    A gene that is off cannot be told from one that was not measured and then filled with zeros, as by an outer join.
    """
    in_group, in_section = np.zeros((2, estimates.counts.shape[1]), bool)
    for side in contrast.sides:
        own = contrast.members[side].any(axis=0)
        counts, amount = estimates.counts[own], estimates.amount[own, None]
        in_group |= ~counts.any(axis=0)
        least_rate = np.where(counts > 0, counts / amount, np.inf).min(axis=0)
        in_section |= ((counts == 0) & (least_rate * amount >= _SURE_COUNTS)).any(axis=0)
    return {NONE_IN_GROUP: in_group, NONE_IN_SECTION: in_section}


def _log_levels(level: np.ndarray, variance: np.ndarray, sides: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Samples x genes: the logarithm of each level, on a scale that all samples share, and its variance."""
    # The variance keeps this finite, and cancels the downward bias that noise gives a logarithm.
    logs = np.log(level.clip(0) ** 2 + variance) / 2
    scales = np.zeros((len(logs), 1))
    if logs.shape[1] >= _LEAST_GENES:
        scales = np.median(logs - logs.mean(axis=0), axis=1, keepdims=True)
    usual = np.empty_like(logs)
    for side in sides:
        usual[side] = (logs - scales)[side].mean(axis=0) + scales[side]
    # Counting noise grows with the level, so this product keeps a sample's weight from following its own luck.
    return logs - scales, variance / np.exp(logs + usual)


def _others_over_own(contrast: Contrast, estimates: SectionEstimates, genes: np.ndarray) -> np.ndarray:
    """The other types' counts over this type's at its mean level, on the side where that is more."""
    own, amounts = estimates.amount[:, None] * estimates.level[:, genes], contrast.members @ estimates.amount
    others, level = contrast.members @ (estimates.counts[:, genes] - own), own.sum(axis=0) / amounts.sum()
    return np.max([others[side].sum(axis=0) / (amounts[side].sum() * level) for side in contrast.sides], axis=0).clip(0)


def _widened(effects: Effects, bias: np.ndarray) -> Effects:
    """With Satterthwaite's degrees of freedom."""
    error = np.hypot(effects.error, bias)
    return Effects(effects.size, error, effects.degrees * (error / effects.error) ** 4)

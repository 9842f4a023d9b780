"""The test of composition that conditions, labels and distances share.

Shares sum to one, so a rise in one type lowers all others. Each type is therefore tested by its ratio to the types that
did not change.
"""

from functools import reduce

import numpy as np
import pandas as pd

from spotatlas.analysis.areas import Areas
from spotatlas.analysis.contrasts import Contrast
from spotatlas.analysis.limits import LEAST_DEPTH_RATIO
from spotatlas.analysis.linear_fits import Effects, adjusted, fit_effects, weaker
from spotatlas.analysis.populations import Populations
from spotatlas.analysis.thinning import equalising_fractions
from spotatlas.core.messages import counted

COLUMNS = ["log2_relative_change", "relative_low", "relative_high", "is_reference"]
FLOOR = 1e-4  # keeps the logarithm of an absent type from deciding a test
_LEAST_REFERENCE_SHARE = 0.002  # below this, a share is mostly the model's prior, and follows no change
_SUSPECT = 0.25  # a p-value
_BORNE_OUT = 0.1  # a two-sided p-value, so 0.05 in a direction that is given
_LARGE_FOLD = 3


def relative_changes(
    areas: Areas, contrast: Contrast, rate: float, *, share_must_change: bool = False, defining: str | None = None
) -> pd.DataFrame:
    """Test each population's log ratio to the unchanged types.

    Parameters
    ----------
    areas, contrast
        The contrast's `given` is indexed by area.
    rate
        The false discovery rate.
    share_must_change
        Whether a population's own share must also change, in the same direction. That is always asked of a rare one,
        whose estimate has a floor, and so would seem to rise wherever the unchanged types are crowded out.
    defining
        The population by which the areas were drawn. Its types are neither tested nor a reference.

    Returns
    -------
    A row for each population, with `p_value`, `note` and `COLUMNS`. If the contrast cannot be tested, `note` says why.
    """
    populations = areas.populations
    if reason := contrast.withheld or contrast.refusal:
        return populations.table.assign(p_value=np.nan, note=reason)
    estimates, notes = [contrast.samples(areas.shares)], [contrast.left_out]
    if (fractions := equalising_fractions(contrast, areas.table["depth"], LEAST_DEPTH_RATIO)) is not None:
        notes.append(f"The depth differs {1 / fractions.min():.1f}-fold, so the tests are at equal depth.")
    if areas.n_ignored:
        fractions = pd.Series(1.0, contrast.used.index) if fractions is None else fractions
        notes.append(
            f"The tests leave out {counted(areas.n_ignored, 'gene')} of which some sections have no count. The shares "
            "and plain folds do not, and are off if those genes were not measured there."
        )
    if fractions is not None:
        estimates.append(contrast.samples(areas.thinned(fractions)))

    is_defining = np.array(populations.names) == defining
    is_circular = is_defining | (populations.members @ populations.members[is_defining].any(axis=0))
    is_free = populations.are("type") & ~is_circular
    is_common = estimates[0].mean(axis=0) >= _LEAST_REFERENCE_SHARE
    if (is_free & is_common).sum() < 2:
        is_common[:] = True
    relative, reference = _against_unchanged(contrast, populations, estimates, is_free & is_common, rate)
    # The logarithm of a patchy type's share is lower in a small area by chance alone. The share itself is not.
    own_shares = estimates if share_must_change else [np.log2(shares + FLOOR) for shares in estimates]
    also_itself = weaker(relative, reduce(_borne_out, (fit_effects(contrast, shares) for shares in own_shares)))
    p_values = np.where(is_common & (not share_must_change), relative.p_value, also_itself.p_value)

    notes.append(_too_small(relative, rate))
    if (adjusted(relative.p_value)[reference] < rate).any():
        notes.append("No unchanged majority of types was found, so only the ratios between types are known to change.")
    size = np.where(is_circular, np.nan, relative.size)
    return populations.table.assign(
        **dict(zip(COLUMNS, (size, size - relative.margin, size + relative.margin, reference), strict=True)),
        p_value=np.where(is_circular, np.nan, p_values),
        note=np.where(is_circular, "Not tested: the area was drawn by it.", " ".join(filter(None, notes))),
    ).replace({"note": {"": None}})


def _against_unchanged(
    contrast: Contrast, populations: Populations, estimates: list[np.ndarray], reference: np.ndarray, rate: float
) -> tuple[Effects, np.ndarray]:
    """Each population's log ratio to the reference types outside it, and which types those are.

    While some of the reference differ, the furthest from the middle leaves it, for as long as a majority stays. Where
    nothing differs nothing is chosen, so choosing adds no false study.
    """
    logs, n_types = [_log_amounts(shares, populations) for shares in estimates], len(populations.types)
    majority = max(2, reference.sum() // 2 + 1)
    while True:
        others = reference[:n_types] & ~populations.members
        others |= ~others.any(axis=1, keepdims=True) & ~populations.members  # for a group that has all the reference
        means = others / others.sum(axis=1, keepdims=True)
        effects = reduce(_borne_out, (fit_effects(contrast, own - own[:, :n_types] @ means.T) for own in logs))
        p_values = effects.p_value[:n_types]
        if not (adjusted(p_values)[reference[:n_types]] < rate).any() or reference.sum() <= majority:
            return effects, reference
        # The type that moved need not be the surest: it may be noisy, and have shifted a steady one.
        may_differ = reference & (effects.p_value < max(rate, _SUSPECT))
        distance = np.abs(effects.size - np.median(effects.size[reference]))
        reference[np.argmax(np.where(may_differ, distance, -1))] = False


def _borne_out(in_atlas: Effects, at_equal_depth: Effects) -> Effects:
    """The effects at equal depth, where the atlas has them too.

    Depth can hide a change in the atlas as well as feign one, so less is asked of it. But the thinned counts' solver is
    the cruder, and must not be believed alone.
    """
    agrees = (in_atlas.size * at_equal_depth.size > 0) & (in_atlas.p_value < _BORNE_OUT)
    return Effects(*np.where(agrees, at_equal_depth, weaker(at_equal_depth, in_atlas)))


def _log_amounts(shares: np.ndarray, populations: Populations) -> np.ndarray:
    """On the scale on which the known types sum to one."""
    is_unknown = populations.are("unknown")
    known = (1 - shares[:, is_unknown].sum(axis=1, keepdims=True)).clip(FLOOR)
    return np.log2(np.where(is_unknown, shares / known, shares) + FLOOR)


def _too_small(effects: Effects, rate: float) -> str | None:
    """A note if a typical type would have to change a great deal to be found."""
    log_fold = np.median(np.nan_to_num(effects.detectable(rate, len(effects.size))))
    if not log_fold > np.log2(_LARGE_FOLD):
        return None
    fold = "more than 100" if log_fold > np.log2(100) else f"about {2**log_fold:.0f}"
    return (
        f"The study is too small to find much: a typical type would have to change {fold}-fold. Finding nothing does "
        "not show that nothing differs."
    )

"""Composition between conditions. The replicate is the donor or the section, never the spot.

Shares sum to one, so a rise in one type lowers all others. Each type is therefore tested by its ratio to the types that
did not change.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from spotatlas.analysis.contrasts import KEYS, Contrast
from spotatlas.analysis.design import StudyDesign
from spotatlas.analysis.linear_fits import Effects, adjusted, fit_effects, join_adjusted

_CONTRAST = [*KEYS, "unit", "test", "n_condition", "n_control"]
_EFFECT = ["proportion_condition", "proportion_control", "log2_fold_change", "ci_low", "ci_high", "p_value"]
_RELATIVE = ["log2_relative_change", "relative_low", "relative_high", "is_reference"]
COLUMNS = [*_CONTRAST, "cell_type", *_EFFECT, "p_adjusted", "note", *_RELATIVE]
_FLOOR = 1e-4  # keeps the logarithm of an absent type from deciding a test
_LEAST_REFERENCE_SHARE = 0.002  # below this, a share is mostly the model's prior, and follows no change
_SUSPECT = 0.25  # a p-value
_LARGE_FOLD, _POWER = 3, 0.8


def compare(proportions: pd.DataFrame, design: StudyDesign) -> pd.DataFrame:
    """A row for each contrast and type, or one row with a `note` for what cannot be tested.

    `proportions` is sections x types.
    """
    rate = design.settings.false_discovery_rate
    table = join_adjusted(((each, _rows(proportions, each, rate)) for each in design.contrasts), COLUMNS)
    refused = [{"column": column, "note": note} for column, note in design.refusals.items()]
    table = pd.DataFrame([*table.to_dict("records"), *refused], columns=COLUMNS)
    return table.astype(dict.fromkeys([*_EFFECT, "p_adjusted"], float))


def compare_within(by_label: Mapping[str, pd.DataFrame], design: StudyDesign) -> pd.DataFrame:
    """The same for each label, among the sections that have it. P-values are corrected over the labels too."""
    rate = design.settings.false_discovery_rate
    tables = (
        (contrast, _rows(proportions, contrast.among(proportions.index), rate).assign(label=label))
        for label, proportions in by_label.items()
        for contrast in design.testable
    )
    return join_adjusted(tables, ["label", *COLUMNS])


def _rows(proportions: pd.DataFrame, contrast: Contrast, rate: float) -> pd.DataFrame:
    about = {"unit": contrast.unit, "n_condition": contrast.sizes[0], "n_control": contrast.sizes[1]}
    if contrast.refusal:
        return pd.DataFrame([about | {"note": contrast.refusal, "p_value": np.nan}])
    shares = contrast.samples(proportions)
    relative, reference = _against_unchanged(contrast, shares, rate)
    notes = [contrast.left_out, _too_small(relative, rate)]
    if (adjusted(relative.p_value)[reference] < rate).any():
        notes.append("No unchanged majority of types was found, so only the ratios between types are known to change.")
    # A share that stays at the prior's floor would seem to rise whenever the unchanged types are crowded out.
    itself = np.where(_is_traceable(shares), 0, fit_effects(contrast, np.log2(shares + _FLOOR)).p_value)
    return pd.DataFrame(
        {
            **about,
            "test": contrast.test,
            "cell_type": proportions.columns,
            **_shares_and_folds(contrast, shares),
            "p_value": np.maximum(relative.p_value, itself),
            "note": " ".join(filter(None, notes)) or None,
            "log2_relative_change": relative.size,
            "relative_low": relative.size - relative.margin,
            "relative_high": relative.size + relative.margin,
            "is_reference": reference,
        }
    )


def _is_traceable(shares: np.ndarray) -> np.ndarray:
    is_common = shares.mean(axis=0) >= _LEAST_REFERENCE_SHARE
    return is_common | (is_common.sum() < 2)


def _against_unchanged(contrast: Contrast, shares: np.ndarray, rate: float) -> tuple[Effects, np.ndarray]:
    """Each type's log ratio to the other reference types, and which types those are.

    All types start as the reference. While some of them differ, the furthest from the middle leaves it, for as long as
    a majority stays. Where nothing differs nothing is chosen, so choosing adds no false study.
    """
    logs, reference = np.log2(shares + _FLOOR), _is_traceable(shares)
    majority = max(2, reference.sum() // 2 + 1)
    while True:
        others = (logs[:, reference].sum(axis=1, keepdims=True) - logs * reference) / (reference.sum() - reference)
        effects = fit_effects(contrast, logs - others)
        if not (adjusted(effects.p_value)[reference] < rate).any() or reference.sum() <= majority:
            return effects, reference
        # The type that moved need not be the surest: it may be noisy, and have shifted a steady one.
        may_differ = reference & (effects.p_value < max(rate, _SUSPECT))
        distance = np.abs(effects.size - np.median(effects.size[reference]))
        reference[np.argmax(np.where(may_differ, distance, -1))] = False


def _shares_and_folds(contrast: Contrast, shares: np.ndarray) -> dict[str, np.ndarray]:
    """The fold is the ratio of the two shares that stand beside it, so it is adjusted for nothing."""
    plain, shares = replace(contrast, covariates={}), shares.clip(1e-12)
    if contrast.is_trend:  # the shares at the two ends of a fitted curve
        slopes = fit_effects(plain, np.log2(shares + _FLOOR))
        control = shares.mean(axis=0) / np.exp2(contrast.levels[:, None] * slopes.size).mean(axis=0)
        condition, margin = control * np.exp2(slopes.size), slopes.margin
        condition, control = condition / condition.sum(), control / control.sum()  # or an end could pass 100%
    else:  # by the delta method, the error of a mean's logarithm is that of the values divided by the mean
        condition, control = (shares[contrast.levels == level].mean(axis=0) for level in (1, 0))
        margin = fit_effects(plain, shares / np.where(contrast.levels[:, None], condition, control)).margin / np.log(2)
    fold = np.log2(condition / control)
    return dict(zip(_EFFECT, (condition, control, fold, fold - margin, fold + margin), strict=False))


def _too_small(effects: Effects, rate: float) -> str | None:
    """A note if a typical type would have to change a great deal to be found."""
    needed = stats.t.isf(rate / 2 / len(effects.size), effects.degrees) + stats.t.ppf(_POWER, effects.degrees)
    log_fold = np.median(np.nan_to_num(needed * effects.error))
    if not log_fold > np.log2(_LARGE_FOLD):
        return None
    fold = "more than 100" if log_fold > np.log2(100) else f"about {2**log_fold:.0f}"
    return (
        f"The study is too small to find much: a typical type would have to change {fold}-fold. Finding nothing does "
        "not show that nothing differs."
    )

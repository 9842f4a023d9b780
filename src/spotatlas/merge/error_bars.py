"""Give every spot its intervals, from its own Fisher matrix and its assay's self-test."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from spotatlas.atlas.expected_counts import rates_of
from spotatlas.atlas.format import INTERVAL_KEYS, FittedModel
from spotatlas.fitting.planned import PlannedAtlas
from spotatlas.inputs.reference.held_out import HeldOutCells
from spotatlas.merge.estimates import Estimates
from spotatlas.uncertainty.intervals import CellNoise, counting_variance, interval, level_errors
from spotatlas.uncertainty.self_test import Conditions, self_test
from spotatlas.uncertainty.spot_model import GeneSample

_ENTRIES_AT_ONCE = 2**19  # of the spots' Fisher matrices


@dataclass(frozen=True)
class ErrorBars:
    low: np.ndarray
    high: np.ndarray
    self_test: pd.DataFrame


def error_bars(planned: PlannedAtlas, estimates: Estimates, cells: HeldOutCells | None) -> ErrorBars:
    spots = planned.selection.spots
    signal = estimates.abundance["means"] * estimates.detection[:, None]
    bounds = np.empty((2, *signal.shape), np.float32)
    tests: dict[str, pd.DataFrame] = {}
    # A chunk whose sections were all left out passes its name on, so the latest model counts.
    latest = {chunk: number for number, model in enumerate(estimates.models) for chunk in model.chunks}
    for number, model in enumerate(estimates.models):
        own = spots[spots["chunk"].map(latest) == number]
        if own.empty:  # an extension has left out all its sections
            continue
        if model.assay not in tests:
            tests[model.assay] = _self_test(planned, model, cells)
        noise = CellNoise(*(tests[model.assay][key].to_numpy() for key in ("noise_floor", "noise_slope")))
        rates, usual = rates_of(model, planned.signatures), signal[own.index].mean(axis=0)
        dispersion = model.sites["alpha_g_inverse"].mean() ** 2
        sample = GeneSample(rates.profiles, dispersion.mean(axis=0), usual)
        levels = level_errors(rates.profiles, model.sites["m_g"].mean().ravel(), usual)
        for section, rows in own.groupby("section", observed=True).groups.items():
            background = rates.background[section][sample.columns]
            spread = dispersion[model.sections.index(section), sample.columns]
            for at in np.array_split(
                rows.to_numpy(), 1 + len(rows) * max(signal.shape[1] ** 2, 250) // _ENTRIES_AT_ONCE
            ):
                information = sample.information(signal[at], background * estimates.detection[at, None], spread)
                shares = estimates.proportions[at]
                counting = counting_variance(signal[at].astype(float), information)
                bounds[:, at] = interval(shares, counting, noise, levels, estimates.cells[at].sum(axis=1))
    if planned.extended and planned.extended.self_test is not None:
        for bound, key in zip(bounds, INTERVAL_KEYS, strict=True):
            bound[estimates.is_old] = planned.extended.values(key)[estimates.old_rows]
    return ErrorBars(bounds[0], bounds[1], pd.concat(tests.values(), ignore_index=True))


def _self_test(planned: PlannedAtlas, model: FittedModel, cells: HeldOutCells | None) -> pd.DataFrame:
    """An extension has no reference cells, so it keeps the self-test of the atlas that it extends."""
    earlier = planned.extended.self_test if planned.extended else None
    if earlier is not None and (earlier["assay"] == model.assay).any():
        return earlier[earlier["assay"] == model.assay]
    spots = planned.selection.spots
    conditions = Conditions(
        signatures=planned.assay_signatures(model.assay).T,
        platform=model.sites["m_g"].mean().ravel().astype(float),
        dispersion=(model.sites["alpha_g_inverse"].mean() ** 2).mean(axis=0),
        depth=spots.loc[spots["assay"] == model.assay, "total"].median(),
        cells_per_spot=model.priors["cells_per_spot"],
    )
    own = cells.with_genes(planned.signatures.index.get_indexer(model.genes)) if cells else None
    return self_test(conditions, own, list(planned.signatures.columns), seed=planned.plan.seed).assign(
        assay=model.assay
    )

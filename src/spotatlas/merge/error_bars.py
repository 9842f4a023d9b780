"""The intervals under cell2location's priors, from each spot's Fisher matrix and its assay's self-test."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from spotatlas.atlas.expected_counts import Rates, model_numbers, rates_of
from spotatlas.atlas.format import FittedModel
from spotatlas.core.threads import in_threads
from spotatlas.fitting.planned import PlannedAtlas
from spotatlas.inputs.reference.held_out import HeldOutCells
from spotatlas.merge.estimates import Estimates
from spotatlas.uncertainty.intervals import CellNoise, counting_variance, interval, level_errors
from spotatlas.uncertainty.self_test import Conditions, self_test
from spotatlas.uncertainty.spot_model import GeneSample

_ENTRIES_AT_ONCE = 2**18  # of the spots' Fisher matrices
_LEAST_SPOTS_AT_ONCE = 16


def add_error_bars(estimates: Estimates, planned: PlannedAtlas, cells: HeldOutCells | None) -> None:
    """An extension has no reference cells, so it keeps the self-test and the intervals of the atlas that it extends."""
    spots, tests = planned.selection.spots, estimates.self_tests
    is_done = estimates.is_old & bool(tests)
    numbers = model_numbers(estimates.models, spots["chunk"])
    for number, model in enumerate(estimates.models):
        own = spots[(numbers == number) & ~is_done]
        if own.empty:
            continue
        if model.assay not in tests:
            tests[model.assay] = _self_test(planned, model, cells)
        noise = CellNoise(*(tests[model.assay][key].to_numpy() for key in ("noise_floor", "noise_slope")))
        for rows, found in _intervals(rates_of(model, planned.signatures), model, own, estimates, noise):
            estimates.bounds[:, rows] = found


def _intervals(
    rates: Rates, model: FittedModel, spots: pd.DataFrame, estimates: Estimates, noise: CellNoise
) -> Iterator[tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]]:
    """Some of one model's spots at a time, and their bounds."""
    signal = estimates.abundance["means"] * estimates.detection[:, None]
    usual, dispersion = signal[spots.index].mean(axis=0), model.sites["alpha_g_inverse"].mean() ** 2
    sample = GeneSample(rates.profiles, dispersion.mean(axis=0), usual)
    levels = level_errors(rates.profiles, model.sites["m_g"].mean().ravel(), usual)

    def bounds(part: tuple[str, np.ndarray]) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        section, at = part
        background = rates.background[section][sample.columns] * estimates.detection[at, None]
        spread = dispersion[model.sections.index(section), sample.columns]
        counting = counting_variance(signal[at].astype(float), sample.information(signal[at], background, spread))
        return at, interval(estimates.proportions[at], counting, noise, levels, estimates.cells[at].sum(axis=1))

    at_once = max(_LEAST_SPOTS_AT_ONCE, _ENTRIES_AT_ONCE // max(signal.shape[1] ** 2, 250))
    sections = spots.groupby("section", observed=True).groups.items()
    parts = ((name, at) for name, rows in sections for at in np.array_split(rows.to_numpy(), -(-len(rows) // at_once)))
    return in_threads(bounds, parts)


def _self_test(planned: PlannedAtlas, model: FittedModel, cells: HeldOutCells | None) -> pd.DataFrame:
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

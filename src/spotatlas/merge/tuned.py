"""The estimates under the tuned priors: each spot's counts by type, less stray RNA, through the read-out.

Positions, nuclei and the sheet's numbers of cells enter here and in no fit, so editing them fits nothing again.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.atlas.format import FittedModel
from spotatlas.core.lognormal import LogNormal
from spotatlas.core.places import spot_pitch
from spotatlas.core.threads import in_threads
from spotatlas.engine.fit import Fit
from spotatlas.fitting.planned import PlannedAtlas
from spotatlas.fitting.tuned import SPOT_COUNTS
from spotatlas.merge.estimates import Estimates, chunks_by_model, how_trained
from spotatlas.model.tuned.cell_numbers import cells_in_spots
from spotatlas.model.tuned.genes import DISPERSION
from spotatlas.model.tuned.parameters import TunedModel
from spotatlas.model.tuned.stray import leak_of, sureness, surroundings, type_floor, without_floor, without_leak
from spotatlas.model.tuned.unknown import SAME_POPULATION, directions_of
from spotatlas.plan.schema import Assay
from spotatlas.uncertainty.self_test import scores

_SPOTS_AT_ONCE, _SPOTS_FOR_STRAY = 20_000, 20_000
_WIDTH_IN_DEVIATIONS = 3.29  # of a normal distribution's 90% interval


def add_read_outs(
    estimates: Estimates,
    planned: PlannedAtlas,
    fit_files: Mapping[str, Path],
    globals_files: Mapping[str, Path],
    stated: pd.Series,
    places: np.ndarray,
) -> None:
    """The mappings go from a chunk's name to a saved fit, and `stated` has the sheet's `cells_per_spot` by section."""
    for assay in planned.plan.assays:
        earlier = planned.earlier_model(assay.name)
        for served in chunks_by_model(planned, assay):
            shared = [Fit.load(globals_files[chunk]) for chunk in assay.globals_chunks]
            fits = [Fit.load(fit_files[chunk]) for chunk in served]
            arrays = dict(earlier.tuned if earlier else [*shared, *fits][0].arrays)
            spots = planned.selection.spots[planned.selection.spots["chunk"].isin(served)]
            counts = np.empty((len(spots), arrays["owners"].shape[1]), np.float32)
            for chunk, fit in zip(served, fits, strict=True):
                is_own = (planned.selection.fitted_in(chunk)["chunk"] == chunk).to_numpy()
                counts[(spots["chunk"] == chunk).to_numpy()] = fit.arrays.pop(SPOT_COUNTS)[is_own]

            model = TunedModel.from_arrays(arrays)
            if not earlier:
                estimates.self_tests.setdefault(assay.name, _self_test(arrays, planned.plan.cell_types, assay.name))
                arrays = model.to_arrays() | {"populations": _number_populations(estimates, assay.name, model)}
            leaked = _read_out(estimates, model, arrays, spots, counts, places[spots.index])
            background = _count_cells(estimates, planned, assay, model, spots, counts, leaked, stated)

            training = how_trained(planned, assay, served, [fit.record for fit in (*shared, *fits)])
            sections, genes = planned.selection.sections_in(served[0]), planned.selection.genes[assay.name]
            sites = _sites(model, background.reindex(sections, fill_value=0).to_numpy())
            priors = planned.priors(assay.name)
            estimates.models.append(
                FittedModel(assay.name, served, sections, genes, priors, 1, sites, training, arrays)
            )


def _number_populations(estimates: Estimates, assay: str, model: TunedModel) -> np.ndarray:
    """Their columns in `estimates.unknown`. Independent chunks each find the same ones again."""
    n_types = model.spot_model.n_types
    earlier: dict[int, np.ndarray] = {}
    for other in estimates.models:
        if other.assay == assay:
            earlier |= dict(zip(other.tuned["populations"], _surplus(other.tuned["profiles"], n_types), strict=True))
    numbers: list[int] = []
    for own in _surplus(model.profiles, n_types):
        likeness = {number: own @ other for number, other in earlier.items() if number not in numbers}
        if max(likeness.values(), default=0) > SAME_POPULATION:
            numbers.append(max(likeness, key=likeness.__getitem__))
        else:
            numbers.append(estimates.unknown.shape[1])
            estimates.unknown = np.pad(estimates.unknown, ((0, 0), (0, 1)))
    return np.array(numbers, int)


def _surplus(profiles: np.ndarray, n_types: int) -> np.ndarray:
    """Unit vectors: what each population has more of than any type."""
    return directions_of(profiles[n_types:] - profiles[:n_types].max(axis=0))


def _read_out(
    estimates: Estimates,
    model: TunedModel,
    arrays: dict[str, np.ndarray],
    spots: pd.DataFrame,
    counts: np.ndarray,
    places: np.ndarray,
) -> np.ndarray:
    """Take the leaked RNA out of `counts`, and return it. `arrays` keeps the levels of stray RNA, for extensions."""
    leaked, sections = np.empty_like(counts), list(spots.groupby("section", observed=True).indices.values())
    around = in_threads(lambda rows: surroundings(counts[rows], places[rows], spot_pitch(places[rows])), sections)
    for rows, values in zip(sections, around, strict=True):
        leaked[rows] = values
    some, n_cells = _some(np.arange(len(counts))), float(model.least_cells)
    usual = arrays.setdefault("leak", leak_of(counts[some], leaked[some], n_cells))
    for rows in sections:  # each is permeabilised by itself, so their leaks differ
        own_leak = leak_of(counts[_some(rows)], leaked[_some(rows)], n_cells)
        leaked[rows] *= usual + sureness(len(rows)) * (own_leak - usual)
    own = without_leak(counts, leaked)
    np.subtract(counts, own, out=leaked)
    counts[:] = own
    floor = arrays.setdefault("type_floor", type_floor(model.spot_model.fitted_spots(counts[some]).shares, n_cells))

    def read(rows: slice) -> None:
        fitted, at = model.spot_model.fitted_spots(counts[rows]), spots.index[rows]
        found = model.read_out(replace(fitted, shares=without_floor(fitted.shares, floor)))
        found[2] = np.maximum(found[2], fitted.shares)  # the floor may be real cells
        estimates.proportions[at], estimates.bounds[:, at] = found[0], found[1:]
        whole = counts[rows] / model.fitted_share
        shares = whole[:, model.spot_model.n_types :] / whole.sum(axis=1, keepdims=True).clip(1e-20)
        estimates.unknown[np.ix_(at, arrays["populations"])] = shares

    list(in_threads(read, [slice(start, start + _SPOTS_AT_ONCE) for start in range(0, len(counts), _SPOTS_AT_ONCE)]))
    return leaked


def _some(rows: np.ndarray) -> np.ndarray:
    return rows[:: -(-len(rows) // _SPOTS_FOR_STRAY)]


def _count_cells(
    estimates: Estimates,
    planned: PlannedAtlas,
    assay: Assay,
    model: TunedModel,
    spots: pd.DataFrame,
    counts: np.ndarray,
    leaked: np.ndarray,
    stated: pd.Series,
) -> pd.DataFrame:
    """Fill in all that is in cells. Return each section's leaked counts by owner, for a detection of 1."""
    sizes = np.ones(counts.shape[1], np.float32)
    sizes[: model.spot_model.n_types] = model.spot_model.counts_per_cell
    usual = spots["nuclei"].mean() if spots["nuclei"].sum() > 0 else assay.cells_per_spot
    backgrounds = {}
    for section, rows in spots.groupby("section", observed=True).indices.items():
        at, own = spots.index[rows], spots.iloc[rows]
        totals = cells_in_spots(
            counts[rows] @ (1 / sizes),
            own["nuclei"].to_numpy(float),
            mean=usual,
            detection_alpha=assay.section_alphas[section],
            nuclei_error=planned.plan.nuclei_error,
        )
        totals *= np.nan_to_num(float(stated.get(section, np.nan)) / totals.mean(), nan=1)
        known = (1 - estimates.unknown[at].sum(axis=1)).clip(1e-6)
        cells, low, high = (totals * known)[:, None] * np.array([estimates.proportions[at], *estimates.bounds[:, at]])
        summaries = {"means": cells, "stds": (high - low) / _WIDTH_IN_DEVIATIONS, "q05": low, "q50": cells, "q95": high}
        for summary, values in summaries.items():
            estimates.abundance[summary][at] = values
        estimates.cells[at] = cells

        stray, depth = leaked[rows].mean(axis=0) / model.fitted_share, own["total"].to_numpy()
        from_cells = cells @ model.rates().sum(axis=1)
        backgrounds[section] = stray / max(depth.mean() - stray.sum(), 0.05 * depth.mean()) * from_cells.mean()
        estimates.detection[at] = depth * known / (from_cells + backgrounds[section].sum())
    return pd.DataFrame.from_dict(backgrounds, orient="index")


def _sites(model: TunedModel, background: np.ndarray) -> dict[str, LogNormal]:
    """The values that cell2location's sites of the same meaning have."""
    by_gene = background @ model.profiles
    values = {"m_g": model.platform[None], "s_g_gene_add": by_gene, "alpha_g_inverse": 0 * by_gene + DISPERSION**0.5}
    logs = {name: np.log(each.clip(1e-20)).astype(np.float32) for name, each in values.items()}
    return {name: LogNormal(each, np.zeros_like(each)) for name, each in logs.items()}


def _self_test(arrays: Mapping[str, np.ndarray], names: list[str], assay: str) -> pd.DataFrame:
    n_cells = arrays["test_reference_cells"]
    return scores(arrays["test_truth"], arrays["test_found"], names).assign(
        spots_from="held-out cells" if n_cells.any() else "the model",
        n_spots=len(arrays["test_truth"]),
        counts_per_spot=float(arrays["test_depth"].round()),
        is_one_cell=n_cells.any() & (n_cells <= 1),
        assay=assay,
    )

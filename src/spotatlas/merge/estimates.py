"""Gather the chunks' posteriors into one row for each spot, and put them on the scale of cells."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.atlas.format import SUMMARIES, FittedModel, HowTrained, abundance_key
from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.lognormal import LogNormal
from spotatlas.engine.fit import Fit
from spotatlas.fitting.planned import PlannedAtlas


@dataclass(frozen=True)
class Estimates:
    """Rows follow `selection.spots`."""

    abundance: dict[str, np.ndarray]  # by summary
    proportions: np.ndarray
    cells: np.ndarray
    detection: np.ndarray
    models: list[FittedModel]
    is_old: np.ndarray  # taken from the extended atlas
    old_rows: np.ndarray  # where that has those spots


def gather(
    planned: PlannedAtlas, fit_files: Mapping[str, Path], globals_files: Mapping[str, Path], stated: pd.Series
) -> Estimates:
    """The mappings go from a chunk's name to a saved fit, and `stated` has the sheet's `cells_per_spot` by section.

    Only one fit's spots are in memory at a time.
    """
    spots = planned.selection.spots
    abundance = {summary: np.empty((len(spots), planned.signatures.shape[1]), np.float32) for summary in SUMMARIES}
    detection, cells = np.empty(len(spots), np.float32), np.empty_like(abundance["means"])
    fits = {}
    for chunk, file in fit_files.items():
        fit, fitted = Fit.load(file), planned.selection.fitted_in(chunk)
        sites, is_pooled = fit.sites, planned.plan.assay(planned.plan.chunk(chunk).assay).globals_from
        fits[chunk] = Fit({} if is_pooled else fit.shared_sites(), fit.record)
        is_own = (fitted["chunk"] == chunk).to_numpy()
        rows = fitted.index[is_own]
        for summary, values in _summaries(sites["w_sf"].rows(is_own)).items():
            abundance[summary][rows] = values
        detection[rows] = sites["detection_y_s"].mean()[is_own, 0]

    is_old = ~spots["chunk"].isin(fit_files).to_numpy()
    old_rows = _rows_in(planned.extended, spots[is_old]) if planned.extended else np.empty(0, int)
    if planned.extended:
        for summary in SUMMARIES:
            abundance[summary][is_old] = planned.extended.values(abundance_key(summary))[old_rows]
        detection[is_old] = planned.extended.obs["detection"].to_numpy()[old_rows]
        cells[is_old] = planned.extended.values("cells")[old_rows]

    fitted = spots.assign(abundance=abundance["means"].sum(axis=1, dtype=np.float64))
    fitted["stated"] = stated.reindex(spots["section"]).to_numpy(float)
    factors = {assay: _cells_factor(planned, assay, own) for assay, own in fitted.groupby("assay")}
    own_factor = fitted["stated"] / fitted.groupby("section", observed=True)["abundance"].transform("mean")
    factor = own_factor.fillna(spots["assay"].map(factors)).to_numpy()
    cells[~is_old] = abundance["means"][~is_old] * factor[~is_old, None]
    shares = abundance["means"] / abundance["means"].sum(axis=1, keepdims=True)
    models = _models(planned, fits, globals_files, factors)
    return Estimates(abundance, shares, cells, detection, models, is_old, old_rows)


def _summaries(w: LogNormal) -> dict[str, np.ndarray]:
    return {
        "means": w.mean(),
        "stds": w.std(),
        "q05": w.quantile(0.05),
        "q50": w.quantile(0.5),
        "q95": w.quantile(0.95),
    }


def _rows_in(extended: AtlasFile, spots: pd.DataFrame) -> np.ndarray:
    before, now = (
        pd.MultiIndex.from_frame(table[["section", "barcode"]].astype(str)) for table in (extended.obs, spots)
    )
    return before.get_indexer(now)


def _cells_factor(planned: PlannedAtlas, assay: str, spots: pd.DataFrame) -> float:
    """The model identifies its absolute scale only weakly, so the scale comes from what the user counted."""
    if earlier := planned.earlier_model(assay):
        return earlier.cells_factor
    if spots["nuclei"].sum() > 0:
        return spots["nuclei"].sum() / spots.loc[spots["nuclei"].notna(), "abundance"].sum()
    unstated = spots[spots["stated"].isna()]
    return planned.priors(assay)["cells_per_spot"] / (unstated if len(unstated) else spots)["abundance"].mean()


def _models(
    planned: PlannedAtlas, fits: Mapping[str, Fit], globals_files: Mapping[str, Path], factors: Mapping[str, float]
) -> list[FittedModel]:
    """`fits` are without their spots."""
    models, spots = list(planned.extended.models) if planned.extended else [], planned.selection.spots
    for assay in planned.plan.assays:
        chunks = [chunk.name for chunk in planned.plan.chunks if chunk.assay == assay.name]
        for served in [chunks] if assay.globals_from else [[chunk] for chunk in chunks]:
            fit, sections = fits[served[0]], planned.selection.sections_in(served[0])
            rounds = [Fit.load(globals_files[chunk]).record for chunk in assay.globals_chunks]
            rounds += [fits[chunk].record for chunk in served]
            sites = planned.shared_sites(assay.name, globals_files) if assay.globals_from else fit.shared_sites()
            was_counted = spots.loc[spots["chunk"].isin(served), "nuclei"].notna().any()
            training = HowTrained(
                engine=fit.record.engine,
                seed=planned.plan.seed,
                priors=assay.priors,
                detection_alpha=[assay.section_alphas[name] for name in sections],
                shares_globals=bool(assay.globals_from),
                is_extension=bool(planned.earlier_model(assay.name)),
                steps=max(each.steps for each in rounds),
                converged=fit.record.converged and all(each.converged for each in rounds),
                held_background=any(each.held_background for each in rounds),
                nuclei_error=planned.plan.nuclei_error if was_counted else None,
                versions=fit.record.versions,
            )
            genes, priors, factor = planned.selection.genes[assay.name], planned.priors(assay.name), factors[assay.name]
            models.append(FittedModel(assay.name, served, sections, genes, priors, factor, sites, training))
    return models

"""The estimates under cell2location's priors: the chunks' posteriors, put on the scale of cells."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.atlas.format import FittedModel
from spotatlas.core.lognormal import LogNormal
from spotatlas.engine.fit import Fit
from spotatlas.fitting.planned import PlannedAtlas
from spotatlas.merge.estimates import Estimates, chunks_by_model, how_trained


def add_posteriors(
    estimates: Estimates,
    planned: PlannedAtlas,
    fit_files: Mapping[str, Path],
    globals_files: Mapping[str, Path],
    stated: pd.Series,
) -> None:
    """The mappings go from a chunk's name to a saved fit, and `stated` has the sheet's `cells_per_spot` by section.

    Only one fit's spots are in memory at a time.
    """
    spots, means, fits = planned.selection.spots, estimates.abundance["means"], {}
    for chunk, file in fit_files.items():
        fit, fitted = Fit.load(file), planned.selection.fitted_in(chunk)
        sites, is_pooled = fit.sites, planned.plan.assay(planned.plan.chunk(chunk).assay).globals_from
        fits[chunk] = Fit({} if is_pooled else fit.shared_sites(), fit.record)
        is_own = (fitted["chunk"] == chunk).to_numpy()
        rows = fitted.index[is_own]
        for summary, values in _summaries(sites["w_sf"].rows(is_own)).items():
            estimates.abundance[summary][rows] = values
        estimates.detection[rows] = sites["detection_y_s"].mean()[is_own, 0]

    fitted = spots.assign(abundance=means.sum(axis=1, dtype=np.float64))
    fitted["stated"] = stated.reindex(spots["section"]).to_numpy(float)
    factors = {assay: _cells_factor(planned, assay, own) for assay, own in fitted.groupby("assay")}
    own_factor = fitted["stated"] / fitted.groupby("section", observed=True)["abundance"].transform("mean")
    factor, is_new = own_factor.fillna(spots["assay"].map(factors)).to_numpy(), ~estimates.is_old
    estimates.cells[is_new] = means[is_new] * factor[is_new, None]
    np.divide(means, means.sum(axis=1, keepdims=True), out=estimates.proportions)

    for assay in planned.plan.assays:
        for served in chunks_by_model(planned, assay):
            records = [Fit.load(globals_files[chunk]).record for chunk in assay.globals_chunks]
            training = how_trained(planned, assay, served, records + [fits[chunk].record for chunk in served])
            sites = planned.shared_sites(assay.name, globals_files) if assay.globals_from else fits[served[0]].sites
            sections, genes = planned.selection.sections_in(served[0]), planned.selection.genes[assay.name]
            priors, scale = planned.priors(assay.name), factors[assay.name]
            estimates.models.append(FittedModel(assay.name, served, sections, genes, priors, scale, sites, training))


def _summaries(w: LogNormal) -> dict[str, np.ndarray]:
    return {
        "means": w.mean(),
        "stds": w.std(),
        "q05": w.quantile(0.05),
        "q50": w.quantile(0.5),
        "q95": w.quantile(0.95),
    }


def _cells_factor(planned: PlannedAtlas, assay: str, spots: pd.DataFrame) -> float:
    """The model identifies its absolute scale only weakly, so the scale comes from what the user counted."""
    if earlier := planned.earlier_model(assay):
        return earlier.cells_factor
    if spots["nuclei"].sum() > 0:
        return spots["nuclei"].sum() / spots.loc[spots["nuclei"].notna(), "abundance"].sum()
    unstated = spots[spots["stated"].isna()]
    return planned.priors(assay)["cells_per_spot"] / (unstated if len(unstated) else spots)["abundance"].mean()

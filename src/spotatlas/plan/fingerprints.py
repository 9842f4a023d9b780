"""Name each fit by all that decides it, so that the workflow can tell whether a stored one is still the answer.

Names of sections and barcodes, coordinates and descriptions decide nothing, and are left out.
"""

import pandas as pd

from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.digests import digest
from spotatlas.model.versions import MODEL_VERSIONS
from spotatlas.plan.reference_overview import ReferenceOverview
from spotatlas.plan.schema import Assay, Plan
from spotatlas.plan.selection import Selection


def add_fingerprints(
    plan: Plan, selection: Selection, reference: ReferenceOverview, extended: AtlasFile | None
) -> None:
    for assay in plan.assays:
        earlier = extended.model_of(assay.name) if extended else None
        assay.fingerprint = digest(
            [assay.priors, MODEL_VERSIONS[assay.priors], plan.engine, plan.seed, plan.max_steps],
            [reference.values_fingerprint, pd.Index(reference.genes["name"]).get_indexer(selection.genes[assay.name])],
            [earlier.priors, earlier.sites, earlier.tuned] if earlier else [assay.cells_per_spot, assay.mean_counts],
        )
        _add_chunk_fingerprints(plan, assay, selection)


def _add_chunk_fingerprints(plan: Plan, assay: Assay, selection: Selection) -> None:
    informing = {name: selection.fitted_in(name, with_seam=False) for name in assay.globals_chunks}
    if plan.is_tuned:  # its one job samples from all chunks
        informing = dict.fromkeys(informing, selection.spots[selection.spots["assay"] == assay.name])
    for name, spots in informing.items():
        weight = selection.spot_weight(name, assay.globals_chunks)
        plan.chunk(name).globals_fingerprint = digest(assay.fingerprint, _spots(plan, assay, spots), weight)
    shared = [plan.chunk(name).globals_fingerprint for name in informing]
    for chunk in plan.chunks:
        if chunk.assay == assay.name:
            chunk.fingerprint = digest(assay.fingerprint, shared, _spots(plan, assay, selection.fitted_in(chunk.name)))


def _spots(plan: Plan, assay: Assay, spots: pd.DataFrame) -> list[object]:
    counts: list[object] = [
        spots["checksum"].to_numpy(),
        pd.Index(assay.sections).get_indexer(spots["section"]).astype("<i8"),
    ]
    if plan.is_tuned:  # the rest enters at the merge
        return counts
    counted = spots["nuclei"].notna().any()
    return [
        *counts,
        [assay.section_alphas[name] for name in spots["section"].unique()],
        [spots["nuclei"].fillna(-1).to_numpy(), plan.nuclei_error] if counted else None,
    ]

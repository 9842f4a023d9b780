"""Does the reference lack a population of this tissue?"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.atlas.expected_counts import model_numbers
from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.messages import counted, listing
from spotatlas.engine.direct.cpu import CpuSpots
from spotatlas.fitting.planned import PlannedAtlas
from spotatlas.fitting.tuned import sample_of
from spotatlas.merge.unknown_types import describe_unknown, named
from spotatlas.model.tuned.candidates import LEAST_SPOTS
from spotatlas.model.tuned.learning import fit_components
from spotatlas.model.tuned.likelihood import shares_of
from spotatlas.qc.verdicts import Check, verdict


def unknown_populations(planned: PlannedAtlas, atlas: AtlasFile, held_out: list[Path]) -> pd.DataFrame:
    """The atlas's own, each with the `section` that has most of it.

    cell2location's model has none, so they are looked for here, in a sample of each assay.
    """
    if planned.plan.is_tuned:
        by_section = atlas.table("unknown").groupby(atlas.obs["section"], observed=True).mean()
        return atlas.unknown_types.assign(section=[str(own.idxmax()) for _, own in by_section.items()])
    tables = []
    for assay, spots in planned.selection.spots.groupby("assay", sort=False):
        found = fit_components(replace(sample_of(planned, spots, held_out), max_steps=None), CpuSpots)
        signatures = planned.signatures.loc[planned.selection.genes[assay]]
        shares = shares_of(found.counts_by_owner()).mean(axis=0)[signatures.shape[1] :]
        tables.append(describe_unknown(found, signatures, shares))
    return named(tables).assign(section="")


def spots_searched(atlas: AtlasFile, *, is_tuned: bool) -> int:
    """The most in one search. Independent chunks search by themselves, and an extension does not search."""
    if not is_tuned:
        return atlas.obs["assay"].value_counts().max()
    sizes = np.bincount(model_numbers(atlas.models, atlas.obs["chunk"]), minlength=len(atlas.models))
    return sizes[[not model.training.is_extension for model in atlas.models]].max()


def check_reference_fit(unknown: pd.DataFrame, *, n_spots: int, is_set_apart: bool, is_extension: bool) -> Check:
    """`n_spots` is the most that were searched together. `is_set_apart`: the fit kept those cells out of the types."""
    findings = [
        f"{row['name']} holds {'at least ' * row['is_lower_bound']}{row['share']:.1%} of the RNA, is marked by "
        f"{', '.join(row['genes'].split(', ')[:6])}, and is nearest to '{row['nearest_type']}'."
        + f" Section {listing([row['section']])} is richest in it."
        * bool(row["section"])
        for row in unknown.to_dict("records")
    ]
    if findings:
        reason = " ".join(
            [f"The tissue has {counted(len(findings), 'population')} that the reference lacks.", *findings]
        )
    elif n_spots < LEAST_SPOTS:
        reason = f"It takes {LEAST_SPOTS} spots to look for cells that the reference lacks."
    else:
        reason = "No population was found that the reference lacks."
    if is_set_apart and is_extension:
        reason += " The new sections were not searched for populations of their own: new_sections says how they fit."
    if not is_set_apart:
        effect = (
            "cell2location's priors give these cells to the types that are most like them: set mapping.priors to "
            "tuned to keep them apart."
        )
    elif unknown["is_lower_bound"].any():
        effect = (
            "Each is mapped by itself. A share that is 'at least' may count only the genes that no known type "
            "explains. The rest of that RNA goes to the known types, so doubt them, and the nearest one most, where it "
            "lies."
        )
    else:
        effect = "These cells are mapped by themselves, and count for no type."
    return verdict(
        "reference_fit",
        "Fit of the reference",
        "warn" if findings else "pass",
        unknown["share"].sum() if findings or n_spots >= LEAST_SPOTS else np.nan,
        measure="share of the RNA that comes from no type of the reference",
        reason=reason,
        cure=f"{effect} Look up which cells express those genes, and add such cells to the reference. A tumour that "
        "is unlike the reference's shows up here too. docs/reference.md has examples.",
        sections=unknown["section"][unknown["section"] != ""],
    )

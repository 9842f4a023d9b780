"""Does each map show a pattern, or only its own noise?"""

import pandas as pd

from spotatlas.core.messages import listing
from spotatlas.qc.checks.markers import MARKER_R
from spotatlas.qc.verdicts import Below, Check, verdict
from spotatlas.qc.wording import ReferenceEdits

MAP_CONTRAST = Below(1)
NEIGHBOUR_R = Below(0.1)


def check_flat(types: pd.DataFrame, edits: ReferenceEdits) -> Check:
    """A rare type is uncertain in every spot. Its map has a pattern if its markers follow it, there and next door."""
    measures = types.groupby("cell_type", sort=False)[["contrast", "marker_r", "neighbour_r"]]
    best = measures.max().sort_values("contrast")
    is_faint = best["contrast"] < MAP_CONTRAST.warn
    is_confirmed = (best["neighbour_r"] >= NEIGHBOUR_R.warn) & (best["marker_r"] >= MARKER_R.warn)
    flat, faint = best.index[is_faint & ~is_confirmed], best.index[is_faint & is_confirmed]
    if len(flat):
        reason = f"These maps vary less between spots than their own uncertainty: {listing(flat, most=8)}."
    elif best["contrast"].notna().any():
        reason = "Every map shows a pattern." if len(faint) else "Every map shows a pattern beyond its own uncertainty."
    else:
        reason = "One spot makes no map."
    if len(faint):
        reason += (
            f" Single spots are uncertain for {listing(faint, most=8)}, but the marker genes of the neighbouring "
            "spots bear out the pattern."
        )
    return verdict(
        "flat_types",
        "Contrast of the maps",
        "warn" if len(flat) else "pass",
        best["contrast"].min(),
        measure="lowest ratio of a type's spread between spots to its uncertainty in one spot",
        reason=reason,
        cure="Do not read patterns into the maps that vary less than their uncertainty: the type is absent, evenly "
        "spread, not detectable at this depth, or too like another type. "
        f"If it cannot be in this tissue, {edits.drop}.",
        cell_types=flat,
    )

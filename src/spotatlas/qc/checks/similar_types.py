"""Can the signatures be told apart?"""

import pandas as pd

from spotatlas.model.likeness import ALIKE
from spotatlas.qc.verdicts import Below, Check, verdict
from spotatlas.qc.wording import ReferenceEdits, pair_listing

TYPE_DISTANCE = Below(ALIKE)


def check_similar(types: pd.DataFrame, edits: ReferenceEdits) -> Check:
    ranked = types.sort_values("distance")
    alike = ranked[ranked["distance"] < TYPE_DISTANCE.warn]
    pairs = pair_listing((alike if len(alike) else ranked[:1])[["cell_type", "nearest_type"]].to_numpy())
    return verdict(
        "similar_types",
        "Distinct signatures",
        "warn" if len(alike) else "pass",
        ranked["distance"].min(),
        measure="smallest squared Hellinger distance between two types' expression profiles",
        reason=f"These have nearly the same signature, so cells may be split wrongly: {pairs}."
        if len(alike)
        else f"No two signatures are nearly the same. The nearest are {pairs}.",
        cure=edits.for_pairs,
        cell_types=alike["cell_type"],
    )

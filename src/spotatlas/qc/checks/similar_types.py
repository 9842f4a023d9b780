"""Can the signatures be told apart?"""

import pandas as pd

from spotatlas.qc.verdicts import Below, Check, verdict

TYPE_DISTANCE = Below(0.01)


def check_similar(types: pd.DataFrame) -> Check:
    ranked = types.sort_values("distance")
    alike = ranked[ranked["distance"] < TYPE_DISTANCE.warn]
    shown = (alike if len(alike) else ranked[:1])[["cell_type", "nearest_type"]].to_numpy()
    pairs = list(dict.fromkeys("'{}' and '{}'".format(*sorted(pair)) for pair in shown))
    return verdict(
        "similar_types",
        "Distinct signatures",
        "warn" if len(alike) else "pass",
        ranked["distance"].min(),
        measure="smallest squared Hellinger distance between two types' expression profiles",
        reason=f"These have nearly the same signature, so cells may be split wrongly: {'; '.join(pairs[:8])}."
        if len(alike)
        else f"All signatures are distinct. The nearest are {pairs[0]}.",
        cure="Give each pair one label in the reference and run again, or interpret only the sum of the two.",
        cell_types=alike["cell_type"],
    )

"""Can each cell type's map be believed?"""

import numpy as np
import pandas as pd

from spotatlas.core.messages import listing
from spotatlas.qc import verdicts
from spotatlas.qc.verdicts import Check, verdict

_MARKERS, _LEAST_MARKERS, _MARKER_FOLD = 20, 3, 2
_NOTABLE_SHARE = 0.1  # a type that nowhere reaches this cannot be expected to show in its markers


def find_markers(profiles: np.ndarray) -> list[np.ndarray]:
    """For each type, the genes that stand out most among those it has at twice the level of any other type."""
    shares = profiles / profiles.sum(axis=1, keepdims=True)
    runner_up = np.sort(shares, axis=0)[-2]
    scores = np.where(shares > _MARKER_FOLD * runner_up, np.sqrt(shares) - np.sqrt(runner_up), 0)
    return [np.argsort(-score)[: min(_MARKERS, np.count_nonzero(score))] for score in scores]


def measure_types(
    profiles: np.ndarray, abundance: np.ndarray, deviations: np.ndarray, marker_shares: np.ndarray, names: list[str]
) -> pd.DataFrame:
    """A row for each type, over one assay's spots. `marker_shares` is the share of a spot's counts in its markers."""
    roots = np.sqrt(profiles / profiles.sum(axis=1, keepdims=True, dtype=np.float64))
    distances = (1 - roots @ roots.T).clip(0) + 2 * np.eye(len(names))  # squared Hellinger
    totals = abundance.sum(axis=1, keepdims=True)
    shares = pd.DataFrame(abundance / totals)
    testable = np.array([len(genes) >= _LEAST_MARKERS for genes in find_markers(profiles)]) & (len(shares) > 2)
    with np.errstate(invalid="ignore", divide="ignore"):  # a type without markers has a constant score
        marker_r = shares.loc[:, testable].corrwith(pd.DataFrame(marker_shares)).reindex(shares.columns)
    return pd.DataFrame(
        {
            "cell_type": names,
            "mean_proportion": shares.mean(),
            "peak_proportion": shares.quantile(0.99),
            "marker_r": marker_r.astype(float),
            "contrast": shares.std() / np.sqrt(np.mean((deviations / totals) ** 2, axis=0)),
            "nearest_type": np.array(names)[distances.argmin(axis=1)],
            "distance": distances.min(axis=1),
        }
    )


def check_markers(types: pd.DataFrame) -> Check:
    tested = types[types["marker_r"].notna() & (types["peak_proportion"] >= _NOTABLE_SHARE)].sort_values("marker_r")
    poor = tested.loc[tested["marker_r"] < verdicts.MARKER_R.warn, "cell_type"].unique()
    if len(poor):
        reason = f"These maps do not follow the types' own marker genes: {listing(poor, most=8)}."
    elif len(tested):
        reason = f"Every map that was tested follows its type's markers, at r = {tested['marker_r'].min():.2f} or more."
    else:
        reason = "No type could be tested."
    if untested := sorted(set(types["cell_type"]) - set(tested["cell_type"])):
        reason += f" Too rare, or without markers of their own: {listing(untested)}."
    return verdict(
        "markers",
        "Maps against markers",
        "warn" if len(poor) else "pass",
        tested["marker_r"].min(),
        measure="lowest correlation of a type's proportion with its markers' share of a spot's counts",
        reason=reason,
        cure="Such a type may stand in for one that the reference lacks. Look at its markers in the tissue before you "
        "interpret its map, and check its label in the reference.",
    )


def check_similar(types: pd.DataFrame) -> Check:
    ranked = types.sort_values("distance")
    alike = ranked[ranked["distance"] < verdicts.TYPE_DISTANCE.warn]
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
    )


def check_flat(types: pd.DataFrame) -> Check:
    contrast = types.groupby("cell_type", sort=False)["contrast"].max().sort_values()
    flat = contrast.index[contrast < verdicts.MAP_CONTRAST.warn]
    if len(flat):
        reason = f"These maps vary less between spots than their own uncertainty: {listing(flat, most=8)}."
    elif contrast.notna().any():
        reason = "Every map varies more between spots than its own uncertainty."
    else:
        reason = "One spot makes no map."
    return verdict(
        "flat_types",
        "Contrast of the maps",
        "warn" if len(flat) else "pass",
        contrast.min(),
        measure="lowest ratio of a type's spread between spots to its posterior standard deviation",
        reason=reason,
        cure="Do not read patterns into these maps: the type is absent, evenly spread, or not detectable at this "
        "depth. If it cannot be in this tissue, add it to reference.exclude_types.",
    )

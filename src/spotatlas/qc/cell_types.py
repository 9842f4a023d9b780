"""What can be measured of each cell type's signature and map."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from spotatlas.core.threads import in_threads
from spotatlas.model.likeness import signature_distances

_MARKERS, _LEAST_MARKERS, _MARKER_FOLD = 20, 3, 2
_NEIGHBOURS = 6
_CHANCE = 3  # standard errors of a correlation


def find_markers(profiles: np.ndarray, signatures: np.ndarray) -> list[np.ndarray]:
    """For each type, the genes that stand out most among those it has at twice the level of any other type.

    They must do so in the reference too: the fit scales up a missing type's genes in any type that has a trace of them.
    """
    scores = np.minimum(_marker_scores(profiles), _marker_scores(signatures))
    return [np.argsort(-score)[: min(_MARKERS, np.count_nonzero(score))] for score in scores]


def _marker_scores(profiles: np.ndarray) -> np.ndarray:
    shares = profiles / profiles.sum(axis=1, keepdims=True)
    runner_up = np.sort(shares, axis=0)[-2]
    return np.where(shares > _MARKER_FOLD * runner_up, np.sqrt(shares) - np.sqrt(runner_up), 0)


def measure_types(
    signatures: np.ndarray,
    markers: list[np.ndarray],
    abundance: np.ndarray,
    deviations: np.ndarray,
    marker_shares: np.ndarray,
    places: pd.DataFrame,
    names: list[str],
) -> pd.DataFrame:
    """A row for each type, over one assay's spots.

    `signatures` are the reference's, as the assay detects them. `marker_shares` is the share of a spot's counts in each
    type's markers. `places` has `section`, `x`, `y` and `known`: the share of the spot that belongs to the types. A map
    is judged as shares of the whole spot, since a spot of unknown cells has next to none of any type's markers.
    """
    distances = signature_distances(signatures) + 2 * np.eye(len(names))
    totals, known = abundance.sum(axis=1, keepdims=True), places[["known"]].to_numpy().clip(0)
    proportions = abundance / totals
    shares = pd.DataFrame(proportions * known)
    # No share can vary more than this, and the long tails of a few spots would otherwise decide for all.
    variances = np.minimum((deviations / totals * known) ** 2, shares * (1 - shares))
    testable = np.array([len(genes) >= _LEAST_MARKERS for genes in markers]) & (len(shares) > 2)
    with np.errstate(invalid="ignore", divide="ignore"):  # a type without markers has a constant score
        marker_r = shares.loc[:, testable].corrwith(pd.DataFrame(marker_shares)).reindex(shares.columns)
    return pd.DataFrame(
        {
            "cell_type": names,
            "mean_proportion": proportions.mean(axis=0, dtype=float),
            "peak_proportion": shares.quantile(0.99),
            "marker_r": marker_r.astype(float),
            "contrast": shares.std() / np.sqrt(np.mean(variances, axis=0)),
            "neighbour_r": np.where(testable, _neighbour_r(shares.to_numpy(), marker_shares, places), np.nan),
            "nearest_type": np.array(names)[distances.argmin(axis=1)],
            "distance": distances.min(axis=1),
        }
    )


def _neighbour_r(shares: np.ndarray, marker_shares: np.ndarray, places: pd.DataFrame) -> np.ndarray:
    """How a spot's estimate follows the markers in the spots around it, within sections and beyond chance.

    The fit knows no coordinates, and those spots' counting noise is their own, so this is independent evidence.
    """
    coordinates = places[["x", "y"]].to_numpy()

    def products(rows: np.ndarray) -> np.ndarray:
        nearest = KDTree(coordinates[rows]).query(coordinates[rows], _NEIGHBOURS + 1)[1]
        is_other = nearest != np.arange(len(rows))[:, None]
        around = sum(
            marker_shares[rows[near]] * keep[:, None] for near, keep in zip(nearest.T, is_other.T, strict=True)
        )
        own, around = (each - np.mean(each, axis=0) for each in (shares[rows], around))
        return np.array([(own * around).sum(axis=0), (own**2).sum(axis=0), (around**2).sum(axis=0)])

    sections = [
        rows for rows in places.groupby("section", observed=True).indices.values() if len(rows) > 2 * _NEIGHBOURS
    ]
    sums, n_spots = sum(in_threads(products, sections), np.zeros((3, shares.shape[1]))), sum(map(len, sections))
    with np.errstate(invalid="ignore", divide="ignore"):
        r = sums[0] / np.sqrt(sums[1] * sums[2])
    return np.where(r * n_spots**0.5 < _CHANCE, 0, r)

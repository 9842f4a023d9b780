"""What each label's spots are made of, and which types mark it."""

import numpy as np
import pandas as pd

from spotatlas.analysis.limits import LEAST_SPOTS
from spotatlas.analysis.spots import Spots

COLUMNS = ["label", "cell_type", "proportion", "auc", "auc_within_sections", "n_spots", "n_sections"]


def describe_labels(spots: Spots, labels: pd.Series | None) -> pd.DataFrame:
    """A row for each label and population."""
    if labels is None:
        return pd.DataFrame(columns=COLUMNS)
    codes, names = pd.factorize(labels, sort=True)
    own = [(spots.shares[rows], codes[rows]) for rows in spots.sections.values()]
    within = pd.concat(_auc(*each, len(names), LEAST_SPOTS) for each in own).groupby(level=0).mean()
    n_spots = np.array([np.bincount(each + 1, minlength=len(names) + 1)[1:] for _, each in own])
    populations = spots.populations.names
    return pd.DataFrame(
        {
            "label": np.repeat(names, len(populations)),
            "cell_type": np.tile(populations, len(names)),
            "proportion": np.ravel(
                [spots.shares[codes == code].mean(axis=0, dtype=float) for code in range(len(names))]
            ),
            "auc": _auc(spots.shares, codes, len(names)).to_numpy().ravel(),
            "auc_within_sections": within.to_numpy().ravel(),
            "n_spots": np.repeat(n_spots.sum(axis=0), len(populations)),
            "n_sections": np.repeat((n_spots > 0).sum(axis=0), len(populations)),
        }
    )


def _auc(values: np.ndarray, codes: np.ndarray, n_labels: int, least: int = 1) -> pd.DataFrame:
    """Labels x types: the chance that a spot with the label has more of the type than a spot with another."""
    values, codes = values[codes >= 0], codes[codes >= 0]
    inside = np.bincount(codes, minlength=n_labels)
    outside = len(codes) - inside
    ranks = np.column_stack([np.bincount(codes, pd.Series(column).rank(), n_labels) for column in values.T])
    pairs = np.where(np.minimum(inside, outside) >= least, inside * outside, np.nan)
    return pd.DataFrame((ranks - (inside * (inside + 1) / 2)[:, None]) / pairs[:, None])

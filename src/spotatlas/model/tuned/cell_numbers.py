"""How many cells a spot holds. Counts cannot tell a dense section from a deeply read one, so a section's mean is what
the user counted, and the counts say only how its spots differ."""

import numpy as np

_SPREAD_OF_SIZES = 0.1  # the variance that the sizes of a spot's cells add to the log of its counts
_LEAST_SLOPE, _MOST_CELLS, _LEAST_SHARE = 0.2, 100, 0.005


def cells_drawn(shares: np.ndarray) -> float:
    """How many cells a spot seems to hold. Drawing n cells adds a variance of 1 / n in every direction of the
    standardised shares, whereas niches add theirs in a few."""
    shares = shares[:, shares.mean(axis=0) > _LEAST_SHARE]  # a type that the tissue lacks is never drawn
    if shares.shape[1] < 2:
        return 1
    mean = shares.mean(axis=0)
    standardised = (shares - mean) / np.sqrt(mean + 1e-3)
    variances = np.linalg.eigvalsh(standardised.T @ standardised / len(shares))[1:]
    return float(1 / np.median(variances).clip(1 / _MOST_CELLS))


def cells_in_spots(
    signal: np.ndarray, nuclei: np.ndarray, *, mean: float, detection_alpha: float, nuclei_error: float
) -> np.ndarray:
    """For one section. `signal` is each spot's counts in units of a cell's, and `nuclei` is NaN where not counted.

    Of the spread of the log of the signal, `1 / detection_alpha` is put down to detection, and the rest to cells.
    """
    logs, detection = np.log(signal.clip(1e-9)), 1 / detection_alpha
    slope = max(_LEAST_SLOPE, 1 - detection / max(logs.var(), 1e-9))
    cells, is_counted = np.exp(slope * (logs - logs.mean())), np.isfinite(nuclei)
    if not np.nansum(nuclei):
        return cells * mean / cells.mean()
    cells *= nuclei[is_counted].sum() / cells[is_counted].sum()
    doubt = slope * detection + _SPREAD_OF_SIZES
    return np.where(is_counted, cells + doubt / (doubt + nuclei_error**2) * (nuclei - cells), cells)

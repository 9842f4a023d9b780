"""Mix spots whose cells are known, at the sections' depth, fit them, and see what comes back."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.core.threads import in_threads
from spotatlas.inputs.reference.held_out import HeldOutCells
from spotatlas.model.known_mixtures import known_mixtures
from spotatlas.model.likeness import ALIKE, signature_distances
from spotatlas.uncertainty.intervals import CellNoise, counting_variance
from spotatlas.uncertainty.spot_model import fit_spots, scaled_to_sum

CONFUSED = 0.15  # the share of one type's cells that are taken for another's
_ROOM_WITHOUT_PRIOR = 1.2  # this fit gives all of two look-alike types to either one, where the real one shares it out
_SPOTS_AT_ONCE = 250


@dataclass(frozen=True)
class Conditions:
    """What the sections of one assay are like."""

    signatures: np.ndarray  # types x genes
    platform: np.ndarray  # how well each gene is detected
    dispersion: np.ndarray  # of each gene
    depth: float  # counts in a spot
    cells_per_spot: float


def self_test(conditions: Conditions, cells: HeldOutCells | None, names: list[str], *, seed: int) -> pd.DataFrame:
    """A row for each type. Without `cells`, the spots are drawn from the model."""
    rng = np.random.default_rng([seed, 13])
    truth = known_mixtures(len(names), conditions.cells_per_spot, rng)
    alike = signature_distances(conditions.signatures * conditions.platform) < ALIKE
    is_one_cell = cells.lacks_others() if cells else np.zeros(len(names), bool)
    if cells:
        cells = replace(cells, others_means=np.where(is_one_cell[:, None], cells.means(), cells.others_means))

    def fit(mixed: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        counts, profiles = mixed
        signal, information = fit_spots(counts, profiles.astype(np.float32), conditions.dispersion)
        return signal, counting_variance(signal, information, room=_ROOM_WITHOUT_PRIOR), counts.sum(axis=1)

    parts = np.array_split(truth, -(-len(truth) // _SPOTS_AT_ONCE))
    mixed = (_mix(part, conditions, cells, rng) if cells else _draw(part, conditions, alike, rng) for part in parts)
    signals, variances, depths = zip(*in_threads(fit, mixed), strict=True)
    n_cells = truth.sum(axis=1, keepdims=True)
    true, found = truth / n_cells, np.vstack(signals) / np.vstack(signals).sum(axis=1, keepdims=True)
    noise = _cell_noise(true, found, np.vstack(variances), n_cells)
    is_measured = True if cells else alike.sum(axis=1) > 1
    return scores(true, found, names).assign(
        spots_from="held-out cells" if cells else "the model",
        n_spots=len(truth),
        counts_per_spot=float(np.concatenate(depths).mean().round()),
        is_one_cell=is_one_cell,
        noise_floor=_or_worst(noise.floor, is_one_cell) * is_measured,
        noise_slope=_or_worst(noise.slope, is_one_cell) * is_measured,
    )


def _or_worst(noise: np.ndarray, is_untested: np.ndarray) -> np.ndarray:
    """A cell that is its own signature shows no noise, though its type is the least known."""
    return np.where(is_untested, noise.max(), noise)


def _mix(
    truth: np.ndarray, conditions: Conditions, cells: HeldOutCells, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Counts, and the profiles to fit them with. They can only be thinned: a shallow reference limits the depth."""
    spot, cell_type = np.divmod(np.repeat(np.arange(truth.size), truth.ravel()), truth.shape[1])
    n_of_type = np.bincount(cells.cell_type, minlength=truth.shape[1])
    nth = (np.cumsum(n_of_type) - n_of_type)[cell_type] + rng.integers(n_of_type[cell_type])
    chosen = np.argsort(cells.cell_type, kind="stable")[nth]
    members = sparse.csr_matrix((np.ones(len(spot), np.int64), (spot, chosen)), (len(truth), len(cells.cell_type)))
    summed = members @ cells.counts
    kept = scaled_to_sum(conditions.platform, truth.mean(axis=0) @ cells.others_means, conditions.depth)
    summed.data = rng.binomial(summed.data, kept[summed.indices])
    return summed.astype(np.float32).toarray(), cells.others_means * kept


def _draw(
    truth: np.ndarray, conditions: Conditions, alike: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Types that are `alike` are drawn from their mean: what parts their signatures may be only noise."""
    profiles = conditions.signatures * conditions.platform
    mean, dispersion = truth @ (alike / alike.sum(axis=1, keepdims=True)) @ profiles, conditions.dispersion.clip(1e-6)
    mean *= conditions.depth / mean.sum(axis=1).mean()
    return rng.poisson(rng.gamma(1 / dispersion, mean * dispersion)).astype(np.float32), profiles


def scores(true: np.ndarray, found: np.ndarray, names: list[str]) -> pd.DataFrame:
    taken_for = np.linalg.lstsq(true, found)[0]  # row: the true type
    others = taken_for - np.diag(np.diag(taken_for))
    swapped = np.maximum(others, others.T)
    absent = pd.DataFrame(found).where(true == 0)
    # The share whose estimate is, 19 times in 20, above that of 19 in 20 spots without the type.
    limit = (absent.quantile(0.95) - absent.mean() + 1.645 * absent.std()) / np.diag(taken_for).clip(1e-3)
    with np.errstate(invalid="ignore", divide="ignore"):  # a type that is never found
        r = pd.DataFrame(true).corrwith(pd.DataFrame(found)).fillna(0)
    return pd.DataFrame(
        {
            "cell_type": names,
            "r": r,
            "bias": (found - true).mean(axis=0),
            "detection_limit": limit.clip(upper=1),
            "confused_with": np.where(swapped.max(axis=1) >= CONFUSED, np.array(names)[swapped.argmax(axis=1)], ""),
            "confusion": swapped.max(axis=1),
        }
    )


def _cell_noise(true: np.ndarray, found: np.ndarray, counting: np.ndarray, n_cells: np.ndarray) -> CellNoise:
    """From the squared errors beyond the counting noise, where a type is absent and where it is not."""
    excess, is_absent, per_cell = (found - true) ** 2 - counting, true == 0, 1 / n_cells
    floor = ((excess * is_absent).sum(axis=0) / (per_cell * is_absent).sum(axis=0).clip(1e-9)).clip(0)
    rest = ((excess - floor * per_cell) * ~is_absent).sum(axis=0)
    # The small constant keeps the slope finite where nearly every spot is a single cell.
    slope = rest / ((true * (1 - true) + 0.02) * per_cell * ~is_absent).sum(axis=0)
    return CellNoise(floor, slope.clip(0))

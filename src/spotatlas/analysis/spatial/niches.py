"""Niches: kinds of neighbourhood that recur across sections, and how surely each is found again."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import optimize

from spotatlas.analysis.limits import CLUSTERED_SPOTS
from spotatlas.analysis.spatial.adjacency import neighbourhood_means
from spotatlas.analysis.spatial.offset_kmeans import OffsetKMeans
from spotatlas.core.threads import in_threads

_TRIED = range(2, 9)
_HALVES = 5
_VERY_STABLE = 0.85


class Niches(NamedTuple):
    of_spots: np.ndarray  # numbered from 1 by falling size
    stability: np.ndarray  # of each: its overlap (Jaccard) with itself when learnt on half of the tissue


def find_niches(
    proportions: np.ndarray, coordinates: np.ndarray, sections: Mapping[str, slice], *, n_niches: int | None
) -> Niches:
    """With no number given, the largest at which every niche is very stable, or else the stablest."""
    rng = np.random.default_rng(0)  # the same atlas always has the same niches
    means = in_threads(lambda rows: neighbourhood_means(proportions[rows], coordinates[rows]), sections.values())
    surroundings = np.sqrt(np.vstack(list(means)))  # so that rare types count
    section = np.repeat(np.arange(len(sections)), [len(proportions[rows]) for rows in sections.values()])
    quarter = 4 * section + np.concatenate([_quarters(coordinates[rows]) for rows in sections.values()])
    sample = np.sort(rng.permutation(len(section))[:CLUSTERED_SPOTS])
    tried = [
        _with_stability(surroundings[sample], section[sample], quarter[sample], min(number, len(sample)), rng)
        for number in ([n_niches] if n_niches else _TRIED)
    ]
    centres, stability = max(reversed(tried), key=lambda each: min(each[1].min(), _VERY_STABLE))
    assigned = in_threads(
        lambda rows: OffsetKMeans(surroundings[rows], section[rows]).assign(centres), sections.values()
    )
    found = np.concatenate(list(assigned))
    sizes = np.bincount(found, minlength=len(centres))
    order = np.argsort(-sizes, kind="stable")
    return Niches(np.argsort(order)[found] + 1, stability[order[: np.count_nonzero(sizes)]])


def _quarters(coordinates: np.ndarray) -> np.ndarray:
    return (coordinates > np.median(coordinates, axis=0)) @ [1, 2]


def _with_stability(
    values: np.ndarray, section: np.ndarray, quarter: np.ndarray, n_niches: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The centres and their stability. Halves are made of whole quarters of sections, as single spots are too alike."""
    whole, quarters, overlaps = OffsetKMeans(values, section), np.unique(quarter), []
    centres = whole.learn(n_niches, rng)
    found = whole.assign(centres)
    for _ in range(_HALVES):
        half = np.isin(quarter, rng.permutation(quarters)[: (len(quarters) + 1) // 2])
        again = whole.assign(OffsetKMeans(values[half], section[half]).learn(n_niches, rng))
        both = np.bincount(found * n_niches + again, minlength=n_niches**2).reshape(n_niches, -1)
        jaccard = both / (both.sum(axis=0) + both.sum(axis=1, keepdims=True) - both).clip(1)
        overlaps.append(jaccard[optimize.linear_sum_assignment(jaccard, maximize=True)])
    return centres, np.mean(overlaps, axis=0)

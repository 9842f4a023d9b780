"""Regions, niches and co-located types. Each is learnt on a sample of the spots and then applied to all."""

import random
import warnings
from dataclasses import dataclass
from typing import Self

import igraph
import numpy as np
import pandas as pd
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph

from spotatlas.analysis.limits import CLUSTERED_SPOTS, FACTORISED_SPOTS, NEIGHBOURS
from spotatlas.analysis.spatial.niches import Niches, find_niches
from spotatlas.analysis.spots import Spots
from spotatlas.config import Analysis
from spotatlas.core.threads import in_threads

_MANY_SPOTS = 100_000  # from which the vote of the whole sample would take longer than all else


@dataclass(frozen=True)
class Patterns:
    regions: np.ndarray
    by_region: pd.DataFrame  # the mean proportions
    niches: Niches
    by_niche: pd.DataFrame
    colocated_cells: np.ndarray
    colocation: np.ndarray

    @classmethod
    def find(cls, spots: Spots, analysis: Analysis, seed: int) -> Self:
        shares = spots.proportions
        regions = find_regions(shares, resolution=analysis.region_resolution, seed=seed)
        niches = find_niches(shares, spots.coordinates, spots.sections, n_niches=analysis.niches)
        by_region, by_niche = (pd.DataFrame(shares).groupby(each).mean() for each in (regions, niches.of_spots))
        colocation = find_colocation(spots.cells, n_factors=analysis.colocation_factors, seed=seed)
        return cls(regions, by_region, niches, by_niche, *colocation)

    @property
    def niche_sizes(self) -> pd.DataFrame:
        n_spots = np.bincount(self.niches.of_spots)[1:]
        return pd.DataFrame({"niche": self.by_niche.index, "n_spots": n_spots, "stability": self.niches.stability})


def find_regions(proportions: np.ndarray, *, resolution: float, seed: int) -> np.ndarray:
    """Each spot's region, numbered from 1 by falling size."""
    if len(proportions) <= NEIGHBOURS:
        return np.ones(len(proportions), int)
    roots = np.sqrt(proportions)  # so that rare types count too
    sample = _sample(len(roots), CLUSTERED_SPOTS, seed)
    edges = np.column_stack(kneighbors_graph(roots[sample], NEIGHBOURS).nonzero())
    igraph.set_random_number_generator(random.Random(seed))
    graph = igraph.Graph(len(sample), edges.tolist())
    clusters = learnt = np.array(graph.community_leiden("modularity", resolution=resolution, n_iterations=3).membership)
    if len(sample) < len(roots):
        voters = slice(None, None, 4 if len(roots) > _MANY_SPOTS else 1)
        clusters = KNeighborsClassifier().fit(roots[sample[voters]], learnt[voters]).predict(roots)
        clusters[sample] = learnt
    rank = np.argsort(np.argsort(-np.bincount(clusters), kind="stable"))
    return rank[clusters] + 1


def find_colocation(cells: np.ndarray, *, n_factors: int | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The cells of each group in each spot, and types x groups: the share of a type's cells that is in each group."""
    n_factors = min(n_factors or int(np.clip(round(cells.shape[1] / 3), 2, 12)), *cells.shape)
    # Neither the fullest spots nor the commonest types may take every factor.
    sample = cells[_sample(len(cells), FACTORISED_SPOTS, seed)]
    totals = sample.sum(axis=1, keepdims=True)
    sample *= np.minimum(1, 2 * np.median(totals) / totals.clip(1e-12))
    scale = np.sqrt(sample.mean(axis=0)).clip(1e-6)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = NMF(n_factors, init="nndsvda", max_iter=300, random_state=seed)
        usual_weights = model.fit_transform(sample / scale).mean(axis=0, dtype=np.float64)
        blocks = np.array_split(cells / scale, -(-len(cells) // FACTORISED_SPOTS))
        weights = np.vstack(list(in_threads(model.transform, blocks)))
    loadings = model.components_ * scale
    amounts = loadings.T * usual_weights
    order = np.argsort(-amounts.sum(axis=0))
    shares = amounts / amounts.sum(axis=1, keepdims=True).clip(1e-12)
    return (weights * loadings.sum(axis=1))[:, order], shares[:, order]


def _sample(n_spots: int, most: int, seed: int) -> np.ndarray:
    return np.sort(np.random.default_rng(seed).permutation(n_spots)[:most])

"""Regions and co-located types. Each is learnt on a sample of the spots and then applied to all."""

import random
import warnings

import igraph
import numpy as np
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import kneighbors_graph

from spotatlas.analysis.sizes import CLUSTERED_SPOTS, FACTORISED_SPOTS, NEIGHBOURS
from spotatlas.analysis.voting import by_nearest
from spotatlas.core.threads import in_threads


def find_regions(proportions: np.ndarray, *, resolution: float, seed: int) -> np.ndarray:
    """Each spot's region, numbered from 1 by falling size."""
    if len(proportions) <= NEIGHBOURS:
        return np.ones(len(proportions), int)
    roots = np.sqrt(proportions)  # so that rare types count too
    sample = _sample(len(roots), CLUSTERED_SPOTS, seed)
    edges = np.column_stack(kneighbors_graph(roots[sample], NEIGHBOURS).nonzero())
    igraph.set_random_number_generator(random.Random(seed))
    graph = igraph.Graph(len(sample), edges.tolist())
    clusters = graph.community_leiden("modularity", resolution=resolution, n_iterations=3).membership
    if len(sample) < len(roots):
        clusters = by_nearest(roots[sample], np.array(clusters), roots)
    rank = np.argsort(np.argsort(-np.bincount(clusters), kind="stable"))
    return rank[clusters] + 1


def find_colocation(cells: np.ndarray, *, n_factors: int | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The cells of each group in each spot, and types x groups: the share of a type's cells that is in each group."""
    n_factors = min(n_factors or int(np.clip(round(cells.shape[1] / 3), 2, 12)), *cells.shape)
    # Neither the fullest spots nor the commonest types may take every factor.
    sample = cells[_sample(len(cells), FACTORISED_SPOTS, seed)]
    totals = sample.sum(axis=1, keepdims=True)
    sample *= np.minimum(1, 2 * np.median(totals) / totals)
    scale = np.sqrt(sample.mean(axis=0))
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

"""Groups of genes that are too high together, in the same spots: the trace of a cell type that the reference lacks.

No single gene shows it, because the model rescales each gene and widens its noise until it fits. What the model
cannot absorb is that the misfits of several genes coincide.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from spotatlas.qc.blocks import SpotBlock

SEARCHED_SPOTS = 10_000
_CANDIDATES, _PATTERNS, _GROUP_SIZE = 1000, 6, 12
_LEAST_SPOTS = 30
_OVERDISPERSION, _LARGEST_RESIDUAL = 0.1, 10
_TOP_SHARE = 0.1
_CHANCE = 15  # over the number of spots: the coherence that the search finds in noise
BEYOND_CHANCE, _TIMES_USUAL, _BEYOND_SOUND_TISSUE = 0.22, 5, 1.0  # strengths; docs/checks.md has the data
_WITHIN_ONE_TYPE = 0.5  # below this `beyond`, some cells of a known type can hold all those counts


@dataclass(frozen=True)
class Pattern:
    columns: np.ndarray  # of the assay's genes
    coherence: float  # mean correlation of their residuals, beyond chance
    fold: float  # observed over expected counts, in the tenth of the spots where they are most in excess
    beyond: float  # their median share of the tissue's counts, over the highest that any one type has

    @property
    def strength(self) -> float:
        return self.coherence * float(np.log2(max(self.fold, 1)))

    def excess(self, block: SpotBlock) -> np.ndarray:
        """For each spot, observed over expected counts."""
        observed, expected = _sums(block, self.columns)
        return (observed + 1) / (expected + 1)


@dataclass(frozen=True)
class GeneGroup:
    assay: str
    genes: list[str]
    coherence: float
    fold: float
    sections: list[str]  # where it is strongest
    stands_out: bool  # from what sound tissue shows
    markers_of: dict[str, str]  # for those of its genes that mark a type of the reference


def find_patterns(sample: Sequence[SpotBlock], signatures: np.ndarray) -> list[Pattern]:
    """The distinct candidates, strongest first. Most are chance. `signatures` is genes x types."""
    n_spots = sum(len(block.rows) for block in sample)
    if n_spots < _LEAST_SPOTS:
        return []
    misfit = np.sum([np.square(_residuals(block)).sum(axis=0) for block in sample], axis=0)
    candidates = np.argsort(-misfit)[:_CANDIDATES]
    correlation = _correlation(sample, candidates, n_spots)
    _, vectors = eigh(correlation, subset_by_index=(len(candidates) - _PATTERNS, len(candidates) - 1))
    totals = np.sum([np.asarray(block.counts.sum(axis=0)).ravel() for block in sample], axis=0)
    beyond = totals / totals.sum() / (signatures / signatures.sum(axis=0)).max(axis=1).clip(1e-9)
    patterns = []
    for loadings in (*vectors.T, *-vectors.T):
        members = np.argsort(-loadings)[:_GROUP_SIZE]
        coherence = correlation[np.ix_(members, members)][np.triu_indices(_GROUP_SIZE, 1)].mean()
        columns = candidates[members]
        coherence = max(0.0, float(coherence) - _CHANCE / n_spots)
        patterns.append(Pattern(columns, coherence, _fold(sample, columns), float(np.median(beyond[columns]))))
    distinct: list[Pattern] = []
    for pattern in sorted(patterns, key=lambda each: -each.strength):
        if all(np.isin(pattern.columns, other.columns).mean() < 1 / 4 for other in distinct):
            distinct.append(pattern)
    return distinct


def stands_out(pattern: Pattern, among: Sequence[Pattern]) -> bool:
    """Real tissue always has groups, as cells of one type differ. A missing type's group is stronger than those of any
    sound tissue, which takes less if no type has so much of its genes. Or it is far ahead of its own tissue's."""
    if pattern.strength * np.log2(max(2, pattern.beyond)) > _BEYOND_SOUND_TISSUE:
        return True
    usual = among[2].strength if len(among) > 2 else 0
    return pattern.beyond > _WITHIN_ONE_TYPE and pattern.strength > max(BEYOND_CHANCE, _TIMES_USUAL * usual)


def _residuals(block: SpotBlock, genes: np.ndarray | slice = slice(None)) -> np.ndarray:
    """On one scale for all genes, not the fitted one, which is widest for just the genes that are sought."""
    expected = block.expected(genes)
    deviation = np.sqrt(expected + _OVERDISPERSION * (expected**2 + 1))
    return ((block.counts[:, genes].toarray().astype(np.float32) - expected) / deviation).clip(max=_LARGEST_RESIDUAL)


def _correlation(sample: Sequence[SpotBlock], genes: np.ndarray, n_spots: int) -> np.ndarray:
    sums, products = np.zeros(len(genes)), np.zeros((len(genes), len(genes)))
    for block in sample:
        residuals = _residuals(block, genes)
        sums += residuals.sum(axis=0)
        products += residuals.T @ residuals
    covariance = products - np.outer(sums, sums) / n_spots
    deviation = np.sqrt(covariance.diagonal().clip(1e-6))
    return covariance / np.outer(deviation, deviation)


def _sums(block: SpotBlock, genes: np.ndarray) -> np.ndarray:
    return np.stack([block.counts[:, genes].toarray().sum(axis=1), block.expected(genes).sum(axis=1)])


def _fold(sample: Sequence[SpotBlock], genes: np.ndarray) -> float:
    observed, expected = np.hstack([_sums(block, genes) for block in sample])
    top = np.argsort((expected - observed) / np.sqrt(expected + 1))[: round(_TOP_SHARE * len(observed))]
    return float((observed[top].sum() + 1) / (expected[top].sum() + 1))

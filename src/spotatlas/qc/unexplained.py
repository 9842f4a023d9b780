"""Groups of genes that are too high together, in the same spots: the trace of a cell type that the reference lacks.

No single gene shows it, because the model rescales each gene and widens its noise until it fits. What the model
cannot absorb is that the misfits of several genes coincide.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from spotatlas.core.threads import in_threads
from spotatlas.qc.blocks import SpotBlock

SEARCHED_SPOTS = 10_000
_CANDIDATES, _PATTERNS, _GROUP_SIZE = 1000, 6, 12
_LEAST_SPOTS = 30
_OVERDISPERSION, _LARGEST_RESIDUAL = 0.1, 10
_CACHED_ENTRIES = 2**18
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
    misfit, totals = np.sum(list(in_threads(_misfit_and_totals, sample)), axis=0)
    candidates = np.argsort(-misfit)[:_CANDIDATES]
    narrow = list(in_threads(lambda block: block.of_genes(candidates), sample))
    correlation = _correlation(narrow, n_spots)
    _, vectors = eigh(correlation, subset_by_index=(len(candidates) - _PATTERNS, len(candidates) - 1))
    beyond = totals / totals.sum() / (signatures / signatures.sum(axis=0)).max(axis=1).clip(1e-9)
    groups = [np.argsort(-loadings)[:_GROUP_SIZE] for loadings in (*vectors.T, *-vectors.T)]
    observed, expected = np.concatenate([group_sums(block, groups) for block in narrow], axis=2)
    patterns = []
    for members, fold in zip(groups, map(_fold, observed, expected), strict=True):
        coherence = correlation[np.ix_(members, members)][np.triu_indices(_GROUP_SIZE, 1)].mean()
        columns = candidates[members]
        coherence = max(0.0, float(coherence) - _CHANCE / n_spots)
        patterns.append(Pattern(columns, coherence, fold, float(np.median(beyond[columns]))))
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


def _residuals(block: SpotBlock) -> Iterator[np.ndarray]:
    """On one scale for all genes, not the fitted one, which is widest for just the genes that are sought."""
    height = max(1, _CACHED_ENTRIES // block.counts.shape[1])
    for start in range(0, len(block.rows), height):
        part = block.of_spots(slice(start, start + height))
        expected, residuals = part.expected(), part.counts.astype(np.float32).toarray()
        residuals -= expected
        variance = expected * _OVERDISPERSION
        variance += 1
        variance *= expected
        variance += _OVERDISPERSION
        residuals /= np.sqrt(variance, out=variance)
        yield np.minimum(residuals, _LARGEST_RESIDUAL, out=residuals)


def _misfit_and_totals(block: SpotBlock) -> np.ndarray:
    squares = (np.einsum("sg,sg->g", each, each) for each in _residuals(block))
    return np.stack([sum(squares, np.zeros(block.counts.shape[1])), np.ones(len(block.rows)) @ block.counts])


def _correlation(sample: Sequence[SpotBlock], n_spots: int) -> np.ndarray:
    residuals = np.vstack([each for block in sample for each in _residuals(block)])
    sums, products = residuals.sum(axis=0, dtype=float), (residuals.T @ residuals).astype(float)
    covariance = products - np.outer(sums, sums) / n_spots
    deviation = np.sqrt(covariance.diagonal().clip(1e-6))
    return covariance / np.outer(deviation, deviation)


def group_sums(block: SpotBlock, groups: Sequence[np.ndarray]) -> np.ndarray:
    """The observed and the expected counts, each as groups of genes x spots."""
    genes = np.unique(np.concatenate(groups))
    part, members = block.of_genes(genes), np.column_stack([np.isin(genes, own) for own in groups]).astype(float)
    expected = (part.abundance @ (part.profiles @ members) + part.background @ members) * part.detection[:, None]
    return np.stack([(part.counts @ members).T, expected.T])


def _fold(observed: np.ndarray, expected: np.ndarray) -> float:
    top = np.argsort((expected - observed) / np.sqrt(expected + 1))[: round(_TOP_SHARE * len(observed))]
    return float((observed[top].sum() + 1) / (expected[top].sum() + 1))

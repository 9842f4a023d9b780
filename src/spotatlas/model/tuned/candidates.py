"""Free components, fitted beside the reference's types. Each is a candidate for a population that the reference lacks.

They compete with the types and not with their states, as a state of doublets can stand in for a missing type.
"""

import warnings

import numpy as np
from scipy import sparse

from spotatlas.model.tuned.genes import TissueFit
from spotatlas.model.tuned.likelihood import Spots, shares_of

ANTIBODY = r"IG[HKL]([VDJ][\dI].*|-VDJ.*)|(IGH[ADEGM]\d?[A-CP]?|IGKC|IGLC\d|IGLL5)(-\d)?"
LEAST_SPOTS, LEAST_GENES = 50, 30
_MOST_CANDIDATES, _MOST_SEEDING_SPOTS, _POOLED_GENES = 8, 3000, 10
_PLAIN_STEPS, _STEPS, _STIFF_STEPS = 10, 20, 4


def antibody_pooling(is_antibody: np.ndarray, bulk: np.ndarray) -> sparse.csr_matrix:
    """Genes x genes. It deals all antibody counts out to the commonest such genes, in the tissue's own ratios.

    A clone of plasma cells has one light chain and one isotype for most of its RNA, and is no type of its own for that.
    """
    levels = bulk * is_antibody
    levels[np.argsort(-levels)[_POOLED_GENES:]] = 0
    ratios = sparse.csr_matrix(shares_of(levels))
    pooled = sparse.csr_matrix(is_antibody[:, None]) @ ratios
    return (pooled + sparse.diags(~is_antibody, dtype=np.float32)).tocsr()


def with_candidates(spots: Spots, counts: sparse.csr_matrix, types: TissueFit) -> TissueFit:
    """Fit free components, which begin as the counts that the types leave over. The genes' factors are held back, or
    they would hide what is missing."""
    for _ in range(_PLAIN_STEPS):
        types = types.stepped(spots, stiffness=0.1)
    assert types.signal is not None
    rows = np.linspace(0, counts.shape[0] - 1, min(counts.shape[0], _MOST_SEEDING_SPOTS)).astype(int)
    observed, likelihood = counts[rows].toarray(), types.likelihood()
    expected = types.signal[rows] @ likelihood.profiles + observed.sum(axis=1, keepdims=True) * likelihood.floor
    fit = types._replace(free=_seeds(observed, expected) + 0.01 * types.bulk, signal=None)
    for step in range(_STEPS):
        fit = fit.stepped(spots, rounds=3 if step else 6, stiffness=0.3 if step < _STIFF_STEPS else 0.05)
    return fit


def _seeds(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Half of each is a pattern of the Pearson residuals, and half the whole profile of the spots that show it most."""
    from sklearn.decomposition import NMF  # slow to import
    from sklearn.exceptions import ConvergenceWarning

    n_seeds = np.clip(len(observed) // LEAST_SPOTS, 2, _MOST_CANDIDATES)
    residuals = (observed - expected) / np.sqrt(0.3 + expected + 0.15 * expected**2)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # it is only a start
        patterns = NMF(n_seeds, init="nndsvda", max_iter=30, random_state=0)
        strength = patterns.fit_transform((residuals - 0.5).clip(1e-6, 5.5))
    peaks = np.argsort(-strength, axis=0)[: max(10, len(observed) // 40)].T
    whole, surplus = observed[peaks].sum(axis=1), (observed[peaks] - expected[peaks]).sum(axis=1).clip(0)
    return ((shares_of(whole) + shares_of(patterns.components_ * surplus + 1e-9)) / 2).astype(np.float32)

"""The evidence that a candidate is a missing type, and not a state of a known one.

Every candidate differs from the reference, as the tissue's states do, and by how much depends on the assay and the
patient. So each is judged against the others, among which a missing type stands out.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from spotatlas.model.tuned.genes import TissueFit
from spotatlas.model.tuned.likelihood import Hold, shares_of, sums_along
from spotatlas.model.tuned.mimics import Profiles

# `python -m benchmarks.score` gives these, to within 1%. The weights are in the order of `Evidence.terms`.
WEIGHTS = np.array([2.05, 1.58, 0.63, 5.12, 2.21, 0.73])
LIKELY_SCORE, SURE_SCORE = -2.55, -1.55
USUAL_DIFFERENCES = np.array([0.92, 2.48, 1.9, -1.2])  # those of a state, for want of peers

_LARGE_SHARE = 0.1  # more is no evidence: in real tissue, the largest candidates are states of its commonest type
_MANY_TYPES = 8  # with fewer, the candidates are larger and the markers less sure


class Evidence(NamedTuple):
    """For each candidate."""

    differences: np.ndarray  # from its mimic, as `differences_of` gives them
    is_peer: np.ndarray  # x candidates: those that it is judged against
    share: np.ndarray  # of the tissue's RNA
    is_real: np.ndarray  # and not chance counts
    n_types: int  # of the reference
    has_cells: bool  # without the reference's cells, a type's own states differ from it in markers too

    def terms(self) -> np.ndarray:
        usual = [np.median(self.differences[own], axis=0) if own.any() else USUAL_DIFFERENCES for own in self.is_peer]
        differences = (self.differences - usual) * [1, 1, 1, self.has_cells]
        share, n_types = self.share.clip(max=_LARGE_SHARE) + 0.003, min(self.n_types, _MANY_TYPES)
        return np.column_stack([differences, np.log(share), np.full(len(share), np.log(n_types))])

    def is_likely(self) -> np.ndarray:
        return self.is_real & (self.terms() @ WEIGHTS > LIKELY_SCORE)

    def is_sure(self) -> np.ndarray:
        """One that lacks no more of its mimic's genes than its peers do may be that type, and more."""
        terms = self.terms()
        return self.is_real & (terms @ WEIGHTS > SURE_SCORE) & (terms[:, 0] > 0)


def differences_of(
    bare: Profiles, whole: Profiles, own_genes: np.ndarray, parts: np.ndarray, types: np.ndarray
) -> np.ndarray:
    """Candidates x the logs of four measures. `whole` has the types that rise with a candidate, and `bare` has not.

    The mimics are mixed from `parts`, which hold the reference's single cells. So what varies within its types, as
    stress or a few cells' quirks do, is no difference.
    """
    mimics = bare.mimics(parts)[0]
    return np.column_stack(
        [
            np.log(whole.lack(whole.mimics(parts)[0])),
            np.log(bare.excess(mimics)),
            own_genes,
            np.log(bare.in_markers(mimics, types)),
        ]
    )


def agreement(fit: TissueFit, observed: sparse.csr_matrix, genes: np.ndarray, hold: Hold) -> np.ndarray:
    """The correlation between each free component's maps by two halves of these genes. Among shallow spots, a
    component can make any rare gene its own by picking the spots that have a count of it, but no other gene agrees."""
    by_level, depth = genes[np.argsort(fit.bulk[genes], kind="stable")], sums_along(observed, 1) + 1e-9
    maps = []
    for own in (np.sort(by_level[::2]), np.sort(by_level[1::2])):
        half = fit.of_genes(own).likelihood()
        shares = shares_of(hold(observed[:, own]).solve(half) * half.profiles.sum(axis=1))[:, len(fit.known) :]
        maps.append((shares - np.average(shares, 0, depth)) * np.sqrt(depth)[:, None])
    return (maps[0] * maps[1]).sum(axis=0) / np.linalg.norm(maps, axis=1).prod(axis=0).clip(1e-20)

"""The quick forms, against the plain ones."""

import numpy as np
import pytest
from scipy import sparse

from spotatlas.analysis.expression.gene_sums import sum_by_gene
from spotatlas.analysis.spatial.shift_matches import count_better_shifts


@pytest.mark.parametrize("shape", [(5, 8), (6, 9), (1, 4), (4, 1)])
def test_every_shift_is_counted(shape):
    rng = np.random.default_rng(0)
    drawn, slid = (rng.normal(0, 0.1, (number, *shape)).astype(np.float32) for number in (3, 2))
    scales = rng.uniform(1, 2, drawn.shape).astype(np.float32)
    scales[:, -1, -1] = np.nan
    shifted = np.array([np.roll(slid, np.negative(shift), (1, 2)) for shift in np.ndindex(shape)])
    matches = np.einsum("axy,sbxy->abs", drawn, shifted) * scales.reshape(3, 1, -1)
    wanted = np.array([[True, True], [False, False], [False, True]])
    counts = count_better_shifts(drawn, slid, scales, wanted)
    np.testing.assert_array_equal(counts, wanted * (matches >= matches[..., :1]).sum(axis=2))


def test_sums_by_gene_need_no_order_of_genes():
    rng = np.random.default_rng(0)
    counts = sparse.csr_matrix(rng.poisson(0.5, (40, 3000)).astype(np.int32))[:, rng.permutation(3000)]
    factors, dense = rng.normal(size=(40, 50)), counts.toarray()
    sums = sum_by_gene([counts[:15], counts[15:]], factors)
    np.testing.assert_allclose(sums.weighted, factors.T @ dense, atol=1e-12)
    np.testing.assert_array_equal(sums[1:], np.sum([dense, dense * (dense - 1)], axis=1))

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from spotatlas.qc.blocks import SpotBlock
from spotatlas.qc.tally import Tally


@pytest.fixture(params=[3, 33])
def block(request):
    """Its genes span several of the sweep's bands, and are not in order."""
    rng, n_genes = np.random.default_rng(0), 2500
    shapes = (60, request.param), 60, (request.param, n_genes), n_genes
    abundance, detection, profiles, background = (rng.gamma(1, 0.5, shape).astype(np.float32) for shape in shapes)
    counts = sparse.csr_matrix(rng.poisson(0.4, (60, n_genes)).astype(np.int32))[:, rng.permutation(n_genes)]
    assert not counts.has_sorted_indices
    return SpotBlock("S", np.arange(60), counts, abundance, detection, profiles, background)


def test_the_sums_over_the_non_zeros_give_the_dense_measures(block):
    tally = Tally(60, *block.profiles.shape)
    for part in (slice(25), slice(25, None)):
        tally.add(Tally.of(block.of_spots(part), 60, len(block.profiles)))
    counts, rates = block.counts.toarray(), block.abundance.astype(float) @ block.profiles + block.background
    by_type = block.abundance.T @ (counts / rates) * block.profiles
    np.testing.assert_allclose(tally.by_type, by_type, rtol=1e-5)

    def log_likelihood(means):
        return np.sum(counts * np.log((means / means.sum(axis=1, keepdims=True)).clip(1e-300)))

    expected = rates * (counts.sum(axis=1) / rates.sum(axis=1))[:, None]
    levelled = log_likelihood(rates) + counts.sum(axis=0) @ np.log(counts.sum(axis=0) / expected.sum(axis=0))
    uniform = log_likelihood(counts.sum(axis=0, keepdims=True))
    logs = np.log10(1 + np.stack([counts.ravel(), (rates * block.detection[:, None]).ravel()]))
    measures = tally.measures()
    assert measures["explained"] == pytest.approx((levelled - uniform) / (log_likelihood(counts) - uniform), abs=1e-5)
    assert measures["background"] == pytest.approx(1 - by_type.sum() / counts.sum(), abs=1e-6)
    assert measures["reconstruction_r"] == pytest.approx(np.corrcoef(logs)[0, 1], abs=1e-6)
    assert np.abs(tally.histogram - np.histogram2d(*logs, np.arange(41) / 10)[0]).sum() <= 4  # on a bin's edge


def test_leaked_counts_are_no_surplus_but_a_free_backgrounds_are(block):
    counts = sparse.csr_matrix(np.random.default_rng(0).poisson(block.expected()).astype(np.int32))
    leak = np.average(block.abundance, axis=0, weights=block.detection) @ block.profiles / 2
    leaky = replace(block, counts=counts, abundance=block.abundance / 2, background=block.background + leak)
    tally = Tally.of(leaky, 60, len(block.profiles))
    assert tally.measures(background_is_leak=True)["surplus"] < 0.01
    assert tally.measures()["surplus"] > 0.2

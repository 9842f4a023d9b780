"""Small likelihood problems, and their dense float64 answer."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch

from spotatlas.engine.kernels.counts import Counts
from spotatlas.engine.kernels.cpu import CpuKernel
from spotatlas.engine.kernels.layout import GeneLayout, GeneTally
from spotatlas.engine.kernels.likelihood import Likelihood
from spotatlas.engine.kernels.simd import LANES
from spotatlas.engine.kernels.sweep import Factors, Sweep
from spotatlas.engine.kernels.tiled import TiledKernel


def sparse_rows(dense):
    rows, columns = np.nonzero(dense)
    indptr = np.searchsorted(rows, np.arange(len(dense) + 1))
    return SimpleNamespace(indptr=indptr, indices=columns, data=dense[rows, columns])


class Case(NamedTuple):
    dense: np.ndarray
    sizes: tuple
    signatures: np.ndarray
    factors: Factors
    is_sparse: bool

    def counts(self, device="cpu"):
        sections = np.split(self.dense, np.cumsum(self.sizes)[:-1])
        blocks = [[sparse_rows(rows) for rows in np.array_split(section, 2)] for section in sections]
        tally = GeneTally.of([sparse_rows(self.dense)], self.dense.shape[1])
        layout = GeneLayout.sparse(tally) if self.is_sparse else GeneLayout.dense(tally, self.signatures)
        return Counts(blocks, sizes=self.sizes, layout=layout, device=torch.device(device))

    def on(self, kernel):
        """The likelihood, and the factors on its device."""
        kernel_class, device = KERNELS[kernel]()
        moved = Factors(*(factor.to(device) for factor in self.factors))
        return Likelihood(self.counts(device), self.signatures, kernel_class), moved

    def answer(self):
        leaves = [tensor.double().requires_grad_() for tensor in self.factors]
        amounts, detection, level, ambient, dispersion = leaves
        section = torch.tensor(np.repeat(np.arange(len(self.sizes)), self.sizes))
        mu = amounts @ torch.tensor(self.signatures.T).double() * level + ambient[section] * detection[:, None]
        counts = torch.distributions.NegativeBinomial(1 / dispersion[section], logits=(mu * dispersion[section]).log())
        value = counts.log_prob(torch.tensor(self.dense).double()).sum()
        gradients = Sweep(value.detach(), *torch.autograd.grad(value, leaves))
        return gradients._replace(d_log_level=gradients.d_log_level * level.detach())

    def errors(self, found, expected):
        """Training sees the gradient for the logarithm of each factor."""
        weights = 1, *self.factors._replace(level=1)
        parts = zip(Sweep._fields, found, expected, weights, strict=True)
        return {
            name: relative_error(a.cpu() * weight, b.cpu() * weight)
            for name, a, b, weight in parts
            if a.shape == b.shape
        }


def problem(sizes, n_genes, n_types, *, large=False, is_sparse=False, seed=0):
    rng = np.random.default_rng(seed)
    n_spots, signatures = sum(sizes), rng.gamma(0.3, 4 / n_types, (n_genes, n_types)).astype(np.float32)
    factors = Factors(
        rng.gamma(0.5, 1, (n_spots, n_types)) + 1e-4,
        rng.gamma(10, 0.1, n_spots),
        rng.gamma(4, 0.05 if is_sparse else 0.25, n_genes),
        rng.gamma(1, 0.01, (len(sizes), n_genes)) + 1e-6,
        np.exp(rng.normal(-3, 2, (len(sizes), n_genes))),
    )
    dense = rng.poisson(factors.amounts @ signatures.T * factors.level * rng.gamma(2, 0.5, (n_spots, n_genes)))
    if large:
        for count in (31, 32, 255, 256, 32_768, 65_536, 3_000_000):
            dense[rng.integers(n_spots), rng.integers(n_genes)] = count
    tensors = Factors(*(torch.tensor(array, dtype=torch.float32) for array in factors))
    return Case(dense, sizes, signatures, tensors, is_sparse)


def relative_error(found, expected):
    return float((found.detach().cpu().double() - expected.cpu()).norm() / expected.cpu().double().norm())


def spots_normals(noise, n_spots, n_latents):
    """As spots x latent variables, from either form of the spots' noise."""
    if isinstance(noise, torch.Tensor):
        return noise
    runs = [noise.table[offset : offset + n_latents * LANES].reshape(-1, LANES).T for offset in noise.offsets]
    return torch.tensor(np.vstack(runs)[:n_spots])


def _triton():
    pytest.importorskip("triton")
    from spotatlas.engine.kernels.gpu import TritonKernel

    return TritonKernel, DEVICE


DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
KERNELS = {"numba": lambda: (CpuKernel, "cpu"), "pytorch": lambda: (TiledKernel, DEVICE), "triton": _triton}

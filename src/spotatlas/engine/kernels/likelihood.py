"""The negative binomial log-likelihood of a chunk's counts and its gradients, from one pass over them."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from spotatlas.engine.kernels.counts import Counts
from spotatlas.engine.kernels.cpu import CpuKernel
from spotatlas.engine.kernels.cpu_threads import NUMBA_DEVICES
from spotatlas.engine.kernels.sweep import TILE_GENES, Factors, Kernel, Sweep, Wanted
from spotatlas.engine.kernels.tiled import TiledKernel

KernelMaker = Callable[[Counts, Tensor], Kernel]
SMALLEST_DISPERSION = 1e-10  # as good as Poisson; beyond it alpha overflows and its gradient is rounding error
_SMALLEST_AMBIENT = 1e-20  # keeps mu, a divisor, above zero for genes that no type expresses


def portable_kernel(counts: Counts, signatures: Tensor) -> Kernel:
    """The fastest that needs no trial."""
    return (CpuKernel if counts.device.type in NUMBA_DEVICES else TiledKernel)(counts, signatures)


def triton_kernel(counts: Counts, signatures: Tensor) -> Kernel:
    from spotatlas.engine.kernels.gpu import TritonKernel  # a PyTorch without CUDA comes without Triton

    return TritonKernel(counts, signatures)


class Likelihood:
    """Its factors and gradients have the genes in their first order, and no padding."""

    def __init__(self, counts: Counts, signatures: np.ndarray, make_kernel: KernelMaker) -> None:
        self.counts, self._padding = counts, -counts.n_genes % TILE_GENES
        self._order = torch.as_tensor(counts.layout.order, device=counts.device)
        self._column = self._order.argsort()
        self._signatures = self._laid_out(torch.tensor(signatures.T, device=counts.device).float(), 0).T.contiguous()
        self.kernel = make_kernel(counts, self._signatures)
        histogram = counts.histogram
        slots = histogram.count.new_zeros((len(counts.starts) - 1) * counts.n_genes)
        self._histogram_totals = slots.index_add_(0, histogram.slot, histogram.count * histogram.occurrences)

    def __call__(self, factors: Factors, wanted: Wanted) -> Sweep:
        return self.completed(factors, wanted, self._table_terms)

    def _table_terms(self, laid_out: Factors, wanted: Wanted) -> Sweep:
        out = Sweep.zeros(laid_out)
        self.kernel.add_part(out, laid_out, self.counts.whole, wanted)
        return out

    def lay_out(self, factors: Factors) -> Factors:
        return factors._replace(
            level=self._laid_out(factors.level, 1),
            ambient=self._laid_out(factors.ambient, _SMALLEST_AMBIENT).clamp_min_(_SMALLEST_AMBIENT),
            dispersion=self._laid_out(factors.dispersion, 1).clamp_min_(SMALLEST_DISPERSION),
        )

    def completed(self, factors: Factors, wanted: Wanted, table_terms: Callable[[Factors, Wanted], Sweep]) -> Sweep:
        """`table_terms`, or an estimate of them, with the cheap terms that are always exact."""
        laid_out = self.lay_out(factors)
        out = table_terms(laid_out, wanted)
        self.kernel.add_listed(out, laid_out, wanted)
        if self.counts.layout.is_sparse:
            self._subtract_means(out, laid_out)
        if wanted.genes:
            out = Sweep(*out[:3], *(gradient.index_select(-1, self._column) for gradient in out[3:]))
        if wanted.genes or wanted.value:
            self._add_histogram(out, factors.dispersion, wanted)
        return out

    def _laid_out(self, by_gene: Tensor, padding: float) -> Tensor:
        return F.pad(by_gene.index_select(-1, self._order), (0, self._padding), value=padding)

    def _subtract_means(self, out: Sweep, factors: Factors) -> None:
        """A zero's term is nearly -mu, and the sum of those needs no pass. The kernel adds only the difference."""
        genes, section = slice(self.counts.table.shape[1], None), self.counts.section
        expression, ambient = self._signatures[genes] * factors.level[genes, None], factors.ambient[:, genes]
        by_gene, by_section = expression @ factors.amounts.sum(0), ambient.sum(1)
        detection = by_section.new_zeros(len(ambient), dtype=torch.float64)
        detection.index_add_(0, section, factors.detection.double())
        out.value.sub_(by_gene.sum(dtype=torch.float64) + detection @ by_section.double())
        out.d_amounts.sub_(expression.sum(0))
        out.d_detection.sub_(by_section.index_select(0, section))
        out.d_log_level[genes] -= by_gene
        out.d_ambient[:, genes] -= detection.float()[:, None]

    def _add_histogram(self, out: Sweep, dispersion: Tensor, wanted: Wanted) -> None:
        """The gamma functions, less x log(alpha), which the kernels hold. That leaves nothing for a count of 1."""
        alpha = dispersion.flatten().clamp_min(SMALLEST_DISPERSION).double().reciprocal_()
        if wanted.value:
            out.value.add_(self.counts.histogram.value(alpha) - self._histogram_totals @ alpha.log())
        if wanted.genes:
            gradient = self.counts.histogram.gradient(alpha).mul_(alpha).sub_(self._histogram_totals).mul_(alpha)
            out.d_dispersion.sub_(gradient.view_as(dispersion).float())

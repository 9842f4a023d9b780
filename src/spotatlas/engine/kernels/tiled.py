"""The kernel in plain PyTorch: it runs on any device, and is the reference for the others."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from spotatlas.engine.kernels.counts import Counts
from spotatlas.engine.kernels.sweep import TILE_GENES, Factors, Part, Sweep, Wanted

# Large enough on a GPU to hide the launches, and small enough on a CPU to stay in cache.
_TILE_ENTRIES = {"cuda": 2**24, "cpu": 2**20}


class TiledKernel:
    name = "PyTorch"

    def __init__(self, counts: Counts, signatures: Tensor) -> None:
        """`signatures` is genes x types, laid out like the counts."""
        self._counts, self._signatures = counts, signatures
        self._entries = _TILE_ENTRIES[counts.device.type]

    def add_part(self, out: Sweep, factors: Factors, part: Part, wanted: Wanted) -> None:
        table, device = self._counts.table, self._counts.device
        genes = torch.as_tensor(np.add.outer(part.tiles * TILE_GENES, range(TILE_GENES)).ravel(), device=device)
        weights = torch.as_tensor(part.weights.repeat(TILE_GENES), device=device)
        is_held, columns = genes < table.shape[1], genes.clamp_max(table.shape[1] - 1)
        lacking, expression = (~is_held).float(), (self._signatures[genes] * factors.level[genes, None]).T
        height = max(1, self._entries // len(genes))
        for section, (first, n_spots, stride) in enumerate(part.spots.tolist()):
            ambient, dispersion = factors.ambient[section, genes], factors.dispersion[section, genes]
            weight = weights * stride
            for done in range(0, n_spots, height):
                rows = slice(first + done * stride, first + min(done + height, n_spots) * stride - stride + 1, stride)
                x, detection = (table[rows][:, columns] * is_held).float(), factors.detection[rows]
                own = factors.amounts[rows] @ expression
                mu = torch.addr(own, detection, ambient)
                t = mu * dispersion
                damped = mu / (1 + t)
                d_mu = (x - mu).div_(mu * (1 + t)).add_(lacking).mul_(weight)
                log1p_sum = t.log1p_().sum(0)
                if wanted.spots:
                    out.d_amounts[rows] += d_mu @ expression.T
                    out.d_detection[rows] += d_mu @ ambient
                if wanted.genes:
                    out.d_log_level[genes] += own.mul_(d_mu).sum(0)
                    out.d_ambient[section, genes] += detection @ d_mu
                    of_zeros = (log1p_sum / dispersion - damped.sum(0)) / dispersion
                    out.d_dispersion[section, genes] += weight * (of_zeros - (x * damped).sum(0))
                if wanted.value:
                    by_gene = torch.xlogy(x, damped).sum(0) - log1p_sum / dispersion + lacking * mu.sum(0)
                    out.value.add_((weight * by_gene).sum(dtype=torch.float64))

    def add_listed(self, out: Sweep, factors: Factors, wanted: Wanted) -> None:
        counts, size = self._counts, self._entries // self._signatures.shape[1]
        for first in range(0, len(counts.listed_genes), size):
            gene, x = counts.listed_genes[first : first + size].long(), counts.listed_counts[first : first + size]
            places = torch.arange(first, first + len(x), device=counts.device)
            spot = torch.searchsorted(counts.listed_starts, places, right=True) - 1
            slot = counts.section[spot] * len(factors.level) + gene
            expression = F.embedding(gene, self._signatures) * factors.level[gene, None]
            ambient, detection = factors.ambient.view(-1)[slot], factors.detection[spot]
            own = (factors.amounts[spot] * expression).sum(1)
            mu = own + detection * ambient
            spread = 1 + mu * factors.dispersion.view(-1)[slot]
            d_mu = x / (mu * spread)
            out.value.add_((x * (mu / spread).log()).sum(dtype=torch.float64))
            out.d_amounts.index_add_(0, spot, d_mu[:, None] * expression)
            out.d_detection.index_add_(0, spot, d_mu * ambient)
            out.d_log_level.index_add_(0, gene, d_mu * own)
            out.d_ambient.view(-1).index_add_(0, slot, d_mu * detection)
            out.d_dispersion.view(-1).index_add_(0, slot, -x * mu / spread)

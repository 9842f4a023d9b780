"""The kernel in plain PyTorch: it runs on any device, and is the reference for the others."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from spotatlas.engine.kernels.counts import Counts
from spotatlas.engine.kernels.sweep import TILE_GENES, Factors, Part, Sweep, Wanted, send

# Large enough on a GPU to hide the launches, and small enough on a CPU to stay in cache.
_TILE_ENTRIES = {"cuda": 2**24, "cpu": 2**20}
_RUN_SPOTS = 32


class TiledKernel:
    name = "PyTorch"

    def __init__(self, counts: Counts, signatures: Tensor) -> None:
        """`signatures` is genes x types, laid out like the counts."""
        self._counts, self._signatures = counts, signatures
        self._entries = _TILE_ENTRIES[counts.device.type]

    def add_part(self, out: Sweep, factors: Factors, part: Part, wanted: Wanted) -> None:
        """On runs x spots x genes. A run lies within a section, and one operation serves the runs of many sections."""
        table, device = self._counts.table, self._counts.device
        genes = send(np.add.outer(part.tiles * TILE_GENES, range(TILE_GENES)).ravel(), device)
        weights, places = send(part.weights.repeat(TILE_GENES), device), torch.arange(_RUN_SPOTS, device=device)
        is_held, columns = genes < table.shape[1], genes.clamp_max(table.shape[1] - 1)
        lacking, expression = (~is_held).float(), (self._signatures[genes] * factors.level[genes, None]).T
        for runs in send(part.runs(_RUN_SPOTS), device).split(max(1, self._entries // len(genes) // _RUN_SPOTS)):
            section, first, n_spots, stride = runs.split(1, dim=1)
            spots = first + stride * places.minimum(n_spots - 1)  # a short run repeats its last spot, with no weight
            counted, slots = (stride * (places < n_spots)).float(), section * len(factors.level) + genes
            ambient, dispersion = factors.ambient.take(slots)[:, None], factors.dispersion.take(slots)[:, None]
            x, detection = (table[spots[..., None], columns] * is_held).float(), factors.detection[spots]
            own = factors.amounts[spots] @ expression
            mu = torch.addcmul(own, detection[..., None], ambient)
            t = mu * dispersion
            damped = mu / (1 + t)
            d_mu = (x - mu).div_(mu * (1 + t)).add_(lacking).mul_(weights)
            over_spots = counted[:, None].bmm
            of_zeros = over_spots(t.log1p_()) / dispersion
            if wanted.spots:
                out.d_amounts.index_add_(0, spots.ravel(), (d_mu @ expression.T * counted[..., None]).flatten(0, 1))
                out.d_detection.index_add_(0, spots.ravel(), ((d_mu @ ambient.mT)[..., 0] * counted).ravel())
            if wanted.genes:
                d_dispersion = (of_zeros - over_spots(damped)) / dispersion - over_spots(x * damped)
                out.d_log_level.index_add_(0, genes, over_spots(own.mul_(d_mu)).sum((0, 1)))
                out.d_ambient.view(-1).index_add_(0, slots.ravel(), (counted * detection)[:, None].bmm(d_mu).ravel())
                out.d_dispersion.view(-1).index_add_(0, slots.ravel(), (weights * d_dispersion).ravel())
            if wanted.value:
                by_gene = over_spots(torch.xlogy(x, damped)) - of_zeros + lacking * over_spots(mu)
                out.value.add_((weights * by_gene).sum(dtype=torch.float64))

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

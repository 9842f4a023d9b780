"""The GPU kernel, in Triton: one fused pass, in which no float of spots x genes leaves the chip."""

from typing import Any

import torch
import triton
import triton.language as tl

from spotatlas.engine.kernels.counts import Counts
from spotatlas.engine.kernels.sweep import Factors, Sweep

SPOTS_PER_PROGRAM = 2048  # enough to make the closing atomic sums rare, and few enough to fill the card
WARPS = 8


@triton.jit
def _log1p(t: tl.tensor) -> tl.tensor:
    # log(1 + t) loses a small t, and the gradient for alpha is the small difference of such terms.
    s = t / (t + 2)
    z = s * s
    return tl.where(t < 0.25, s * (2 + z * (2 / 3 + z * (2 / 5 + z * (2 / 7)))), tl.log(1 + t))


@triton.jit
def sweep_kernel(
    counts: tl.tensor,
    runs: tl.tensor,
    abundance: tl.tensor,
    detection: tl.tensor,
    expression: tl.tensor,
    ambient: tl.tensor,
    dispersion: tl.tensor,
    value: tl.tensor,
    d_abundance: tl.tensor,
    d_detection: tl.tensor,
    d_expression: tl.tensor,
    d_ambient: tl.tensor,
    d_alpha: tl.tensor,
    n_types: tl.tensor,
    n_genes: tl.tensor,
    TYPES: tl.constexpr,
    SPOTS: tl.constexpr,
    GENES: tl.constexpr,
    PRECISION: tl.constexpr,
    WITH_VALUE: tl.constexpr,
    WITH_GENES: tl.constexpr,
) -> None:
    """One program takes a block of genes through a run of one section's spots. `runs` is int64, as are all offsets."""
    blocks = n_genes // GENES
    run = runs + 3 * (tl.program_id(0) // blocks)
    section, start, stop = tl.load(run), tl.load(run + 1), tl.load(run + 2)
    gene = (tl.program_id(0) % blocks) * GENES + tl.arange(0, GENES)
    f = tl.arange(0, TYPES)
    type_gene, is_type = f[:, None] * n_genes + gene[None, :], f < n_types
    section_gene = section * n_genes + gene

    c = tl.load(expression + type_gene, is_type[:, None], 0.0)
    background, inverse_alpha = tl.load(ambient + section_gene), tl.load(dispersion + section_gene)
    d_c = tl.zeros((TYPES, GENES), tl.float32)
    d_background = tl.zeros((GENES,), tl.float32)
    minus_d_alpha = tl.zeros((GENES,), tl.float32)
    minus_value = tl.zeros((GENES,), tl.float32)
    while start < stop:
        spot = start + tl.arange(0, SPOTS)
        is_spot = spot < stop
        spot_type, in_table = spot[:, None] * n_types + f[None, :], is_spot[:, None] & is_type[None, :]
        w = tl.load(abundance + spot_type, in_table, 0.0)
        y = tl.load(detection + spot, is_spot, 0.0)  # with x = y = 0, a missing spot adds nothing below
        x = tl.load(counts + spot[:, None] * n_genes + gene[None, :], is_spot[:, None], 0).to(tl.float32)

        u = tl.dot(w, c, input_precision=PRECISION) + background[None, :]
        mu = u * y[:, None]
        t = mu * inverse_alpha[None, :]
        d_u = (x - mu) / (u * t + u)
        q = d_u * u
        d_w = tl.dot(d_u, tl.trans(c), input_precision=PRECISION)
        tl.atomic_add(d_abundance + spot_type, d_w, in_table, sem="relaxed")
        tl.atomic_add(d_detection + spot, tl.sum(q, 1) / tl.where(is_spot, y, 1.0), is_spot, sem="relaxed")
        log1p = _log1p(t)
        if WITH_GENES:
            d_c += tl.dot(tl.trans(w), d_u, input_precision=PRECISION)
            d_background += tl.sum(d_u, 0)
            minus_d_alpha += tl.sum(log1p + q * inverse_alpha[None, :], 0)
        if WITH_VALUE:
            minus_value += tl.sum(x * _log1p(1 / (t + 1e-30)) + log1p / inverse_alpha[None, :], 0)
        start += SPOTS

    if WITH_GENES:
        tl.atomic_add(d_expression + type_gene, d_c, is_type[:, None], sem="relaxed")
        tl.atomic_add(d_ambient + section_gene, d_background, sem="relaxed")
        tl.atomic_add(d_alpha + section_gene, -minus_d_alpha, sem="relaxed")
    if WITH_VALUE:
        tl.atomic_add(value, -tl.sum(minus_value.to(tl.float64)), sem="relaxed")


def tile_shape(n_types: int) -> dict[str, Any]:
    """The largest tiles that stay in a program's registers. Above 128 types even the smallest spills a little."""
    padded = max(16, triton.next_power_of_2(n_types))
    spots, genes = {16: (16, 64), 32: (16, 64), 64: (16, 32), 128: (16, 32), 256: (16, 16)}[padded]
    # tf32x3 uses tensor cores at the precision of float32, but holds each operand twice.
    return {"TYPES": padded, "SPOTS": spots, "GENES": genes, "PRECISION": "tf32x3" if padded <= 32 else "ieee"}


class TritonKernel:
    name = "Triton"

    def __init__(self, counts: Counts) -> None:
        self._stored = counts.stored
        self._runs = torch.as_tensor(counts.tiles(SPOTS_PER_PROGRAM), device=counts.stored.device)

    def __call__(self, factors: Factors, *, with_value: bool, with_genes: bool) -> Sweep:
        out = Sweep(factors.abundance.new_zeros((), dtype=torch.float64), *map(torch.zeros_like, factors))
        n_types, n_genes = factors.expression.shape
        shape = tile_shape(n_types)
        sweep_kernel[(len(self._runs) * (n_genes // shape["GENES"]),)](
            self._stored,
            self._runs,
            *factors,
            *out,
            n_types,
            n_genes,
            **shape,
            WITH_VALUE=with_value,
            WITH_GENES=with_genes,
            num_warps=WARPS,
            enable_fp_fusion=True,
        )
        return out

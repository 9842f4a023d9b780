"""The GPU kernel, in Triton. No float of spots x genes leaves the chip.

As in the backward pass of fused attention, one kernel sums over the genes and another over the spots. That repeats a
matrix product, and spares an atomic sum for each tile.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from spotatlas.engine.kernels.counts import Counts
from spotatlas.engine.kernels.sweep import TILE_GENES, Factors, Part, Sweep, Wanted, send

_TILE = tl.constexpr(TILE_GENES)
_SPOTS_PER_RUN = 512  # of the sum over spots: enough to make its atomic sums rare, and few enough to fill the card
_PROGRAMS = 2048  # that fill a card


@triton.jit
def _log1p(t: tl.tensor) -> tl.tensor:
    # log(1 + t) loses a small t, and the gradient for the dispersion is the small difference of such terms.
    s = t / (t + 2)
    z = s * s
    return tl.where(t < 0.25, s * (2 + z * (2 / 3 + z * (2 / 5 + z * (2 / 7)))), tl.log(1 + t))


@triton.jit
def _run(runs: tl.tensor, number: tl.tensor) -> tuple[tl.tensor, ...]:
    """Its section, first spot, number of spots and stride. They are int64, and so are all offsets."""
    run = runs + 4 * number
    return tl.load(run), tl.load(run + 1), tl.load(run + 2), tl.load(run + 3)


@triton.jit(do_not_specialize=["n_tiles"])
def over_genes(
    table: tl.tensor,
    signatures: tl.tensor,
    runs: tl.tensor,
    tiles: tl.tensor,
    weights: tl.tensor,
    amounts: tl.tensor,
    detection: tl.tensor,
    level: tl.tensor,
    ambient: tl.tensor,
    dispersion: tl.tensor,
    d_amounts: tl.tensor,
    d_detection: tl.tensor,
    n_tiles: tl.tensor,
    n_types: tl.tensor,
    n_genes: tl.tensor,
    width: tl.tensor,
    TYPES: tl.constexpr,
    SPOTS: tl.constexpr,
    GENES: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """One program takes a run of at most SPOTS spots through its share of the tiles."""
    section, first, n_spots, stride = _run(runs, tl.program_id(0))
    is_spot, f = tl.arange(0, SPOTS) < n_spots, tl.arange(0, TYPES)
    spot = first + tl.arange(0, SPOTS) * stride
    spot_type, is_entry = spot[:, None] * n_types + f[None, :], is_spot[:, None] & (f < n_types)[None, :]
    z, y = tl.load(amounts + spot_type, is_entry, 0.0), tl.load(detection + spot, is_spot, 1.0)
    d_z, d_y = tl.zeros((SPOTS, TYPES), tl.float32), tl.zeros((SPOTS, GENES), tl.float32)
    piece = tl.program_id(1)
    while piece < n_tiles * (_TILE // GENES):
        number = piece // (_TILE // GENES)
        start = tl.multiple_of(tl.load(tiles + number) * _TILE + piece % (_TILE // GENES) * GENES, GENES)
        gene = start + tl.arange(0, GENES)
        c = tl.load(signatures + gene[:, None] * TYPES + f[None, :])
        m, background = tl.load(level + gene)[None, :], tl.load(ambient + section * n_genes + gene)[None, :]
        x = tl.load(table + spot[:, None] * width + gene[None, :], is_spot[:, None] & (start < width), 0)
        mu = tl.dot(z, tl.trans(c), input_precision=PRECISION) * m + y[:, None] * background
        t = mu * tl.load(dispersion + section * n_genes + gene)[None, :]
        d_mu = ((x.to(tl.float32) - mu) / (mu * t + mu) + tl.where(start < width, 0.0, 1.0)) * tl.load(weights + number)
        d_z += tl.dot(d_mu * m, c, input_precision=PRECISION)
        d_y += d_mu * background
        piece += tl.num_programs(1)
    tl.atomic_add(d_amounts + spot_type, d_z * stride, is_entry, sem="relaxed")
    tl.atomic_add(d_detection + spot, tl.sum(d_y, 1) * stride, is_spot, sem="relaxed")


@triton.jit(do_not_specialize=["n_tiles"])
def over_spots(
    table: tl.tensor,
    signatures: tl.tensor,
    runs: tl.tensor,
    tiles: tl.tensor,
    weights: tl.tensor,
    amounts: tl.tensor,
    detection: tl.tensor,
    level: tl.tensor,
    ambient: tl.tensor,
    dispersion: tl.tensor,
    value: tl.tensor,
    d_log_level: tl.tensor,
    d_ambient: tl.tensor,
    d_dispersion: tl.tensor,
    n_tiles: tl.tensor,
    n_types: tl.tensor,
    n_genes: tl.tensor,
    width: tl.tensor,
    TYPES: tl.constexpr,
    SPOTS: tl.constexpr,
    GENES: tl.constexpr,
    PRECISION: tl.constexpr,
    WITH_VALUE: tl.constexpr,
) -> None:
    """One program takes GENES genes through a run of one section's spots."""
    pieces = n_tiles * (_TILE // GENES)
    section, first, n_spots, stride = _run(runs, tl.program_id(0) // pieces)
    piece = tl.program_id(0) % pieces
    number = piece // (_TILE // GENES)
    start = tl.multiple_of(tl.load(tiles + number) * _TILE + piece % (_TILE // GENES) * GENES, GENES)
    gene, f = start + tl.arange(0, GENES), tl.arange(0, TYPES)
    slot, lacking = section * n_genes + gene, tl.where(start < width, 0.0, 1.0)
    c = tl.load(signatures + gene[None, :] * TYPES + f[:, None]) * tl.load(level + gene)[None, :]
    background, d = tl.load(ambient + slot)[None, :], tl.load(dispersion + slot)[None, :]
    alpha = 1 / d
    values, d_level = tl.zeros((SPOTS, GENES), tl.float32), tl.zeros((SPOTS, GENES), tl.float32)
    d_background, d_d = tl.zeros((SPOTS, GENES), tl.float32), tl.zeros((SPOTS, GENES), tl.float32)
    done = n_spots * 0
    while done < n_spots:
        is_spot = done + tl.arange(0, SPOTS) < n_spots
        spot = first + (done + tl.arange(0, SPOTS)) * stride
        is_entry = is_spot[:, None] & (f < n_types)[None, :]
        z = tl.load(amounts + spot[:, None] * n_types + f[None, :], is_entry, 0.0)
        y = tl.load(detection + spot, is_spot, 0.0)[:, None]  # with x = mu = 0, a missing spot adds nothing below
        x = tl.load(table + spot[:, None] * width + gene[None, :], is_spot[:, None] & (start < width), 0)
        x, own = x.to(tl.float32), tl.dot(z, c, input_precision=PRECISION)
        mu = own + y * background
        t = mu * d
        precision = 1 / tl.maximum(mu * t + mu, 1e-35)
        d_mu, damped, of_zeros = (x - mu) * precision + lacking, mu * precision * mu, _log1p(t) * alpha
        d_level += d_mu * own
        d_background += d_mu * y
        d_d += (of_zeros - damped) * alpha - x * damped
        if WITH_VALUE:
            values += x * tl.log(tl.maximum(damped, 1e-35)) - of_zeros + lacking * mu
        done += SPOTS
    weight = tl.load(weights + number) * stride
    tl.atomic_add(d_log_level + gene, weight * tl.sum(d_level, 0), sem="relaxed")
    tl.atomic_add(d_ambient + slot, weight * tl.sum(d_background, 0), sem="relaxed")
    tl.atomic_add(d_dispersion + slot, weight * tl.sum(d_d, 0), sem="relaxed")
    if WITH_VALUE:
        tl.atomic_add(value, tl.sum((weight * tl.sum(values, 0)).to(tl.float64)), sem="relaxed")


@triton.jit
def over_list(
    starts: tl.tensor,
    genes: tl.tensor,
    counts: tl.tensor,
    sections: tl.tensor,
    signatures: tl.tensor,
    amounts: tl.tensor,
    detection: tl.tensor,
    level: tl.tensor,
    ambient: tl.tensor,
    dispersion: tl.tensor,
    values: tl.tensor,
    d_amounts: tl.tensor,
    d_detection: tl.tensor,
    d_log_level: tl.tensor,
    d_ambient: tl.tensor,
    d_dispersion: tl.tensor,
    n_types: tl.tensor,
    n_genes: tl.tensor,
    TYPES: tl.constexpr,
    GENES: tl.constexpr,
    WITH_GENES: tl.constexpr,
) -> None:
    """One program takes one spot through its listed counts."""
    spot, f = tl.program_id(0).to(tl.int64), tl.arange(0, TYPES)
    start, stop, row = tl.load(starts + spot), tl.load(starts + spot + 1), tl.load(sections + spot) * n_genes
    if start < stop:
        z, y = tl.load(amounts + spot * n_types + f, f < n_types, 0.0), tl.load(detection + spot)
        d_z = tl.zeros((TYPES,), tl.float32)
        d_y, value = tl.zeros((GENES,), tl.float32), tl.zeros((GENES,), tl.float32)
        while start < stop:
            place = start + tl.arange(0, GENES)
            is_count = place < stop
            gene, x = tl.load(genes + place, is_count, 0), tl.load(counts + place, is_count, 0.0)
            c = tl.load(signatures + gene[:, None] * TYPES + f[None, :]) * tl.load(level + gene)[:, None]
            own, background = tl.sum(c * z[None, :], 1), tl.load(ambient + row + gene)
            mu = own + y * background
            spread = 1 + mu * tl.load(dispersion + row + gene)
            d_mu = x / (mu * spread)
            d_z += tl.sum(d_mu[:, None] * c, 0)
            d_y += d_mu * background
            value += x * tl.log(mu / spread)
            if WITH_GENES:
                tl.atomic_add(d_log_level + gene, d_mu * own, is_count, sem="relaxed")
                tl.atomic_add(d_ambient + row + gene, d_mu * y, is_count, sem="relaxed")
                tl.atomic_add(d_dispersion + row + gene, -x * mu / spread, is_count, sem="relaxed")
            start += GENES
        tl.atomic_add(d_amounts + spot * n_types + f, d_z, f < n_types, sem="relaxed")
        tl.atomic_add(d_detection + spot, tl.sum(d_y), sem="relaxed")
        tl.store(values + spot, tl.sum(value))


def launch_options(n_types: int) -> dict[Any, dict[str, Any]]:
    """For each kernel, tiles that stay in a program's registers."""
    padded = max(16, triton.next_power_of_2(n_types))
    # tf32x3 uses tensor cores at the precision of float32, but holds each operand twice.
    common = {"TYPES": padded, "PRECISION": "tf32x3" if padded <= 64 else "ieee"}
    for_spots, for_genes = _TILES[padded]
    return {
        over_genes: common | dict(zip(("SPOTS", "GENES", "num_warps"), for_spots, strict=True)),
        over_spots: common | dict(zip(("SPOTS", "GENES", "num_warps"), for_genes, strict=True)),
        over_list: {"TYPES": padded, "GENES": min(32, 1024 // padded), "num_warps": 1},
    }


# Spots, genes and warps of `over_genes` and of `over_spots`, by the padded number of types.
# 64 spots compile to wgmma or tcgen05, with which Triton's issues 10821 and 11366 report wrong sums and crashes.
_TILES = {
    16: ((32, 32, 4), (32, 64, 4)),
    32: ((32, 32, 4), (32, 64, 4)),
    64: ((32, 16, 8), (16, 32, 4)),
    128: ((16, 16, 8), (16, 16, 8)),
    256: ((16, 16, 8), (16, 16, 8)),
}


class TritonKernel:
    name = "Triton"

    def __init__(self, counts: Counts, signatures: Tensor) -> None:
        """`signatures` is genes x types, laid out like the counts."""
        self._counts, self._options = counts, launch_options(signatures.shape[1])
        self._sizes = signatures.shape[1], len(signatures)
        padding = self._options[over_list]["TYPES"] - signatures.shape[1]
        self._signatures = torch.nn.functional.pad(signatures, (0, padding)).contiguous()

    def add_part(self, out: Sweep, factors: Factors, part: Part, wanted: Wanted) -> None:
        table, device = self._counts.table, self._counts.device
        tiles, weights = send(part.tiles, device), send(part.weights, device)
        sizes = len(tiles), *self._sizes, table.shape[1]
        if wanted.spots:
            options = self._options[over_genes]
            runs = send(part.runs(options["SPOTS"]), device)
            inputs = table, self._signatures, runs, tiles, weights, *factors
            over_genes[len(runs), min(len(tiles), -(-_PROGRAMS // len(runs)))](*inputs, *out[1:3], *sizes, **options)
        if wanted.value or wanted.genes:
            options = self._options[over_spots] | {"WITH_VALUE": wanted.value}
            runs = send(part.runs(_SPOTS_PER_RUN), device)
            inputs = table, self._signatures, runs, tiles, weights, *factors
            grid = (len(runs) * len(tiles) * (TILE_GENES // options["GENES"]),)
            over_spots[grid](*inputs, out.value, *out[3:], *sizes, **options)

    def add_listed(self, out: Sweep, factors: Factors, wanted: Wanted) -> None:
        counts, values = self._counts, torch.zeros_like(factors.detection)
        if len(counts.listed_genes):
            listed = counts.listed_starts, counts.listed_genes, counts.listed_counts, counts.section
            options = self._options[over_list] | {"WITH_GENES": wanted.genes}
            over_list[(len(values),)](*listed, self._signatures, *factors, values, *out[1:], *self._sizes, **options)
            out.value.add_(values.sum(dtype=torch.float64))

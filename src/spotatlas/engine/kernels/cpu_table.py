"""The CPU's pass over the dense table: two register-blocked matrix products, on tiles that stay in cache."""

from typing import Any

import numpy as np

from spotatlas.core.compiled import compiled
from spotatlas.engine.kernels.simd import (
    LANES,
    load,
    load_splat,
    load_until,
    prefetch,
    splat,
    store,
    store_until,
    total,
)
from spotatlas.engine.kernels.sweep import TILE_GENES
from spotatlas.engine.kernels.vector_maths import (
    ROWS,
    add,
    add_block,
    aligned_zeros,
    inlined,
    log,
    log1p,
    multiply_block,
    store_block,
)

Array = np.ndarray
TILE_SPOTS = 48
_SPOTS_PER_LOG = 3  # log1p is taken of a product of this many terms, which is finite while each t < 7e12


@inlined
def _for_spots(
    tile: Array, column: int, n_spots: int, x: Array, y: Array, d_y: Array, genes: tuple[Any, ...], lacking: Any
) -> None:
    """Overwrite LANES columns of the product with the gradient for it."""
    level, ambient, dispersion, weight = genes
    for spot in range(n_spots):
        at = spot * TILE_GENES + column
        mu = load(tile, at) * level + load_splat(y, spot) * ambient
        d_mu = ((load(x, at) - mu) / (mu * dispersion * mu + mu) + lacking) * weight
        store(tile, at, d_mu * level)
        add(d_y, spot * LANES, d_mu * ambient)


@inlined
def _for_genes(
    tile: Array,
    column: int,
    n_spots: int,
    x: Array,
    y: Array,
    d_y: Array,
    genes: tuple[Any, ...],
    lacking: Any,
    with_value: bool,
) -> tuple[Any, Any, Any, Any]:
    """The same, and return the columns' value and three gradients."""
    level, ambient, dispersion, weight = genes
    value = d_log_level = d_ambient = log1p_sum = damped_sum = pairs = splat(0.0)
    for first in range(0, n_spots, _SPOTS_PER_LOG):
        product = splat(0.0)  # of the (1 + t), less one
        for spot in range(first, min(first + _SPOTS_PER_LOG, n_spots)):
            at = spot * TILE_GENES + column
            own, count, detection = load(tile, at) * level, load(x, at), load_splat(y, spot)
            mu = own + detection * ambient
            t = mu * dispersion
            precision = 1.0 / (mu * t + mu)
            d_mu, damped = ((count - mu) * precision + lacking) * weight, mu * precision * mu
            store(tile, at, d_mu * level)
            add(d_y, spot * LANES, d_mu * ambient)
            d_log_level, d_ambient = d_log_level + d_mu * own, d_ambient + d_mu * detection
            damped_sum, pairs, product = damped_sum + damped, pairs + count * damped, product * t + (product + t)
            if with_value:
                value = value + count * log(damped) + lacking * mu
        log1p_sum = log1p_sum + log1p(product)
    of_zeros = log1p_sum / dispersion
    return weight * (value - of_zeros), d_log_level, d_ambient, weight * ((of_zeros - damped_sum) / dispersion - pairs)


@compiled
def sweep_section(
    table: Array,
    signatures: tuple[Array, Array],
    factors: tuple[Array, ...],
    gradients: tuple[Array, ...],
    spots: tuple[int, int, int],
    tiles: Array,
    weights: Array,
    wanted: tuple[bool, bool, bool],
) -> float:
    """Add the terms of some of one section's spots. The factors and gradients of genes are that section's rows."""
    (panels, by_gene), (amounts, detection, level, ambient, dispersion) = signatures, factors
    d_amounts, d_detection, d_log_level, d_ambient, d_dispersion = gradients
    (first, n_all, stride), (with_value, with_spots, with_genes) = spots, wanted
    n_types, wide, width, counts = amounts.shape[1], len(by_gene) // len(level), table.shape[1], table.ravel()
    z, d_z = aligned_zeros(TILE_SPOTS * wide), aligned_zeros(TILE_SPOTS * wide)
    y, d_y = aligned_zeros(TILE_SPOTS), aligned_zeros(TILE_SPOTS * LANES)
    tile, x = aligned_zeros(TILE_SPOTS * TILE_GENES), aligned_zeros(TILE_SPOTS * TILE_GENES)
    flat, d_flat = amounts.ravel(), d_amounts.ravel()

    value = 0.0
    for done in range(0, n_all, TILE_SPOTS):
        n_spots, top = min(TILE_SPOTS, n_all - done), first + done * stride
        for spot in range(n_spots):
            y[spot] = detection[top + spot * stride]
            row = (top + spot * stride) * n_types
            for f in range(0, wide, LANES):
                prefetch(flat, row + TILE_SPOTS * stride * n_types + f)
                store(z, spot * wide + f, load_until(flat, row + f, row + n_types))
                store(d_z, spot * wide + f, load_until(d_flat, row + f, row + n_types))
            store(d_y, spot * LANES, splat(0.0))
        for number in range(len(tiles)):
            start, weight = tiles[number] * TILE_GENES, splat(weights[number] * stride)
            lacking = splat(1.0 if start >= width else 0.0)
            is_last = number + 1 == len(tiles)
            ahead = TILE_SPOTS * stride * width + tiles[0] * TILE_GENES if is_last else tiles[number + 1] * TILE_GENES
            for spot in range(n_spots):
                row = (top + spot * stride) * width
                prefetch(counts, row + ahead)
                for column in range(0, TILE_GENES, LANES):
                    found = load(counts, row + start + column) if start < width else splat(0.0)
                    store(x, spot * TILE_GENES + column, found)
            for column in range(0, TILE_GENES, LANES):
                gene = start + column
                for spot in range(0, n_spots, ROWS):
                    block = multiply_block(z, spot * wide, wide, 1, panels, gene * n_types, n_types, LANES)
                    store_block(tile, spot * TILE_GENES + column, TILE_GENES, block)
                genes = load(level, gene), load(ambient, gene), load(dispersion, gene), weight
                if not (with_value or with_genes):
                    _for_spots(tile, column, n_spots, x, y, d_y, genes, lacking)
                    continue
                sums = _for_genes(tile, column, n_spots, x, y, d_y, genes, lacking, with_value)
                value += total(sums[0]) if with_value else 0.0
                if with_genes:
                    add(d_log_level, gene, sums[1])
                    add(d_ambient, gene, sums[2])
                    add(d_dispersion, gene, sums[3])
            for f in range(0, wide if with_spots else 0, LANES):
                for spot in range(0, n_spots, ROWS):
                    at = spot * TILE_GENES
                    block = multiply_block(tile, at, TILE_GENES, 1, by_gene, start * wide + f, TILE_GENES, wide)
                    add_block(d_z, spot * wide + f, wide, block)
        for spot in range(n_spots if with_spots else 0):
            d_detection[top + spot * stride] += total(load(d_y, spot * LANES))
            row = (top + spot * stride) * n_types
            for f in range(0, wide, LANES):
                prefetch(d_flat, row + TILE_SPOTS * stride * n_types + f)
                store_until(d_flat, row + f, row + n_types, load(d_z, spot * wide + f))
    return value

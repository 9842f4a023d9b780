"""The CPU's pass over the listed counts, at a cost that follows their number.

The spots are taken in blocks that stay in cache, and a block's counts gene by gene. Spot by spot takes three times as
long, as the signatures do not fit in the cache.
"""

import numpy as np

from spotatlas.core.compiled import compiled
from spotatlas.engine.kernels.simd import LANES, load, load_splat, load_until, splat, store, store_until, total, totals
from spotatlas.engine.kernels.vector_maths import aligned_empty, aligned_zeros, log

Array = np.ndarray
u64 = np.uint64  # spares an index the test for being negative
_SPOT_BITS = 10
BLOCK_SPOTS = 2**_SPOT_BITS
_BATCH = 16 * LANES


@compiled
def by_block_and_gene(starts: Array, genes: Array, counts: Array, edges: Array, n_genes: int) -> tuple[Array, Array]:
    """Sort CSR counts within the blocks of spots between `edges`. A key holds the gene, and the spot in its block."""
    keys, values = np.zeros(len(genes) + LANES, np.int32), np.empty_like(counts)
    for block in range(len(edges) - 1):
        first, stop = edges[block], edges[block + 1]
        places = np.zeros(n_genes + 1, np.int64)
        for i in range(starts[first], starts[stop]):
            places[genes[i] + 1] += 1
        places[0] = starts[first]
        for gene in range(n_genes):
            places[gene + 1] += places[gene]
        for spot in range(first, stop):
            for i in range(starts[spot], starts[spot + 1]):
                keys[places[genes[i]]], values[places[genes[i]]] = (genes[i] << _SPOT_BITS) + spot - first, counts[i]
                places[genes[i]] += 1
    return keys, values


@compiled
def sweep_list(
    listed: tuple[Array, Array, Array, Array],
    by_gene: Array,
    offsets: tuple[int, ...],
    factors: tuple[Array, ...],
    gradients: tuple[Array, ...],
    blocks: tuple[int, int, int],
    wanted: tuple[bool, bool, bool],
) -> float:
    """Add the terms of a run of one section's blocks. The factors and gradients of genes are that section's rows.

    The ambient level is taken as one more type, whose amount is the detection. `by_gene` has room for it, and ends with
    the last gene that is listed. `offsets` has an entry for each of a gene's vectors: a tuple's length is compiled in.
    """
    (starts, edges, keys, counts), (amounts, detection, level, ambient, dispersion) = listed, factors
    d_amounts, d_detection, d_log_level, d_ambient, d_dispersion = gradients
    (first, n_blocks, _), (with_value, _, with_genes) = blocks, wanted
    if starts[edges[first]] == starts[edges[first + n_blocks]]:
        return 0.0
    n_types, wide = amounts.shape[1], len(offsets) * LANES
    n_genes, flat, d_flat = len(by_gene) // wide, amounts.ravel(), d_amounts.ravel()
    expression, sums = aligned_empty(len(by_gene)), aligned_zeros(4 * n_genes)
    for gene in range(n_genes):
        for f in range(gene * wide, (gene + 1) * wide, LANES):
            store(expression, f, load(by_gene, f) * level[gene])
        expression[gene * wide + n_types] = ambient[gene]
    z, d_z = aligned_empty(BLOCK_SPOTS * wide), aligned_empty(BLOCK_SPOTS * wide)
    products, d_mus = aligned_zeros(LANES * LANES), aligned_zeros(_BATCH)
    shares, pairs = aligned_zeros(_BATCH), aligned_zeros(_BATCH)

    value = 0.0
    for block in range(first, first + n_blocks):
        top, bottom = edges[block], edges[block + 1]
        for spot in range(top, bottom):
            at, row = (spot - top) * wide, spot * n_types
            for f in range(0, wide, LANES):
                store(z, at + f, load_until(flat, row + f, row + n_types))  # spare lanes meet zeros of `expression`
                store(d_z, at + f, splat(0.0))
            z[at + n_types] = detection[spot]
        for start in range(starts[top], starts[bottom], _BATCH):
            n, own = min(_BATCH, starts[bottom] - start), keys[start:]
            for done in range(0, n, LANES):
                for lane in range(LANES):
                    key = own[u64(done + lane)]
                    place, at = key >> _SPOT_BITS, (key & (BLOCK_SPOTS - 1)) * wide
                    product = load(z, at) * load(expression, place * wide)
                    for f in range(1, len(offsets)):
                        product = product + load(z, at + f * LANES) * load(expression, place * wide + f * LANES)
                    store(products, lane * LANES, product)
                    pairs[u64(done + lane)] = dispersion[u64(place)]
                store(d_mus, done, totals(products, 0))
            values = splat(0.0)
            for done in range(0, n, LANES):
                x, mu = load_until(counts, start + done, start + n), load_until(d_mus, done, n)
                precision = 1.0 / (mu * load(pairs, done) * mu + mu)
                damped = mu * precision * mu
                store(d_mus, done, x * precision)
                store(shares, done, x * precision * mu)
                store(pairs, done, x * damped)
                if with_value:
                    store(products, 0, splat(0.0))
                    store_until(products, 0, n - done, x * log(damped))
                    values = values + load(products, 0)
            value += total(values)
            for i in range(n):
                key, d_mu = own[u64(i)], load_splat(d_mus, i)
                place, at = key >> _SPOT_BITS, (key & (BLOCK_SPOTS - 1)) * wide
                for f in range(len(offsets)):
                    lanes = f * LANES
                    store(d_z, at + lanes, load(d_z, at + lanes) + d_mu * load(expression, place * wide + lanes))
                if with_genes:
                    j = u64(i)
                    sums[u64(4 * place)] += shares[j]
                    sums[u64(4 * place + 1)] += d_mus[j] * z[u64(at + n_types)]
                    sums[u64(4 * place + 2)] += pairs[j]
        for spot in range(top, bottom):
            at, row = (spot - top) * wide, spot * n_types
            for f in range(0, wide, LANES):
                store_until(
                    d_flat, row + f, row + n_types, load(d_z, at + f) + load_until(d_flat, row + f, row + n_types)
                )
            d_detection[spot] += d_z[at + n_types]
    for gene in range(n_genes):
        d_log_level[gene] += sums[4 * gene] - sums[4 * gene + 1] * ambient[gene]
        d_ambient[gene] += sums[4 * gene + 1]
        d_dispersion[gene] -= sums[4 * gene + 2]
    return value

"""The spots' draw, prior terms, gradients and Adam step in one pass over their state, for LANES spots at a time.

A block's state is 6 x latent variables x LANES. Its noise is a run of one table, from an offset of its own.
The priors are `OF_SPOTS` in model/cell2location.py, and engine/elbo.py has the closed form of a site's term.
"""

import math
from typing import Any

import numpy as np

from spotatlas.core.compiled import compiled
from spotatlas.engine.kernels.simd import LANES, inverse_root, load, load_splat, prefetch, splat, store, total
from spotatlas.engine.kernels.spots import (
    ABUNDANCE,
    BETAS,
    CELLS,
    DETECTION,
    GROUPS,
    HIGHEST_LOADING,
    LOADINGS,
    NARROWEST_LIMIT,
    WIDEST_LOADING,
)
from spotatlas.engine.kernels.vector_maths import (
    ROWS,
    add_block,
    aligned_zeros,
    at_least,
    at_most,
    digamma,
    exp,
    inlined,
    log,
    log_gamma,
    multiply_block,
    softplus,
    store_block,
)
from spotatlas.model.cell2location import ABUNDANCE_RATE, GROUPS_PER_SPOT, N_GROUPS

Array = np.ndarray
_ENTROPY_CONSTANT = math.log(2 * math.pi * math.e) / 2


@inlined
def _drawn(state: Array, at: int, length: int, noise: Array, noise_at: int, sign: float) -> Any:
    scale, _ = softplus(load(state, at + length))
    return exp(load(state, at) + scale * (load(noise, noise_at) * sign if sign else scale * 0.5))


@compiled
def draw_blocks(
    states: Array, table: Array, offsets: Array, sign: float, amounts: Array, detection: Array, start: int, stop: int
) -> None:
    """`amounts` and `detection` have room for whole blocks. A `sign` of 0 gives the means."""
    length, n_types = states.shape[1] // 6, amounts.shape[1]
    values, flat = aligned_zeros(n_types * LANES), states.ravel()
    for block in range(start, stop):
        state, offset, at = states[block], offsets[block], DETECTION * LANES
        y = _drawn(state, at, length, table, offset + at, sign)
        store(detection, block * LANES, y)
        for f in range(n_types):
            at = (ABUNDANCE + f) * LANES
            prefetch(flat, (block + 1) * 6 * length + at)
            prefetch(flat, (block + 1) * 6 * length + at + length)
            store(values, f * LANES, y * _drawn(state, at, length, table, offset + at, sign))
        for lane in range(LANES):
            for f in range(n_types):
                amounts[block * LANES + lane, f] = values[f * LANES + lane]


@inlined
def _adam(state: Array, at: int, length: int, gradient: Any, rate: Any, unbiasing: float) -> None:
    mean = load(state, at + 2 * length) * BETAS[0] + gradient * (1 - BETAS[0])
    square = load(state, at + 4 * length) * BETAS[1] + gradient * gradient * (1 - BETAS[1])
    store(state, at + 2 * length, mean)
    store(state, at + 4 * length, square)
    store(state, at, load(state, at) - rate * mean * inverse_root(square * unbiasing + 1e-16))


@compiled
def step_blocks(
    states: Array,
    noise: tuple[Array, Array, float],
    by_spot: tuple[Array, ...],
    group_types: Array,
    d_amounts: Array,
    adam: tuple[Array, float],
    d_detection_mean: Array,
    with_value: bool,
    start: int,
    stop: int,
) -> tuple[float, Array]:
    """Return the terms' sum and their gradient for `group_types`, which is padded, and times ABUNDANCE_RATE.

    `by_spot` and `d_detection_mean` have room for whole blocks. A spare lane is not `real`, and never moves.
    """
    (table, offsets, sign), (rates, unbiasing) = noise, adam
    real, expected_cells, detection_alpha, detection_mean, d_detection = by_spot
    length, (n_spots, n_types), wide = states.shape[1] // 6, d_amounts.shape, group_types.shape[1]
    types, flat, log_rate = group_types.ravel(), states.ravel(), math.log(ABUNDANCE_RATE)
    # A vector for each latent variable. `pull` is the gradient of all other terms for the log of its draw.
    room = length + LANES * LANES
    scales, slopes, draws, means = aligned_zeros(room), aligned_zeros(room), aligned_zeros(room), aligned_zeros(room)
    shapes, prior_rates, pull = aligned_zeros(room), aligned_zeros(room), aligned_zeros(room)
    d_shapes, d_shapes_by_spot = aligned_zeros(wide * LANES), aligned_zeros(wide * LANES)
    d_types = aligned_zeros(len(types))
    first_loading, first_type = LOADINGS * LANES, ABUNDANCE * LANES

    value = 0.0
    for block in range(start, stop):
        state, offset, spot = states[block], offsets[block], block * LANES
        is_real = load(real, spot)
        for at in range(0, length, LANES):
            for row in range(6):
                prefetch(flat, (block + 1) * 6 * length + at * 6 + row * LANES)
            scale, slope = softplus(load(state, at + length))
            store(scales, at, scale)
            store(slopes, at, slope)
        for at in range(0, length, LANES):
            loc, scale = load(state, at), load(scales, at)
            store(draws, at, exp(loc + scale * sign * load(table, offset + at)))
            store(means, at, exp(loc + scale * scale * 0.5))

        # The abundances: their prior's shapes, and what the likelihood asks of them.
        for f in range(0, n_types, ROWS):
            products = multiply_block(types, f, 1, wide, draws, first_loading, N_GROUPS, LANES)
            store_block(shapes, first_type + f * LANES, LANES, products)
        for lane in range(min(LANES, n_spots - spot)):
            for f in range(n_types):
                pull[first_type + f * LANES + lane] = d_amounts[spot + lane, f]
        y = load(draws, DETECTION * LANES)
        d_log_y = y * load(d_detection, spot)
        for at in range(first_type, length, LANES):
            d_log_abundance = load(draws, at) * y * load(pull, at) * is_real
            d_log_y = d_log_y + d_log_abundance
            store(pull, at, d_log_abundance)
            store(prior_rates, at, splat(ABUNDANCE_RATE))
            store(d_shapes, at - first_type, (load(state, at) + log_rate - digamma(load(shapes, at))) * is_real)

        # The loadings, and the types of the groups.
        for lane in range(LANES):
            for f in range(n_types):
                d_shapes_by_spot[lane * wide + f] = d_shapes[f * LANES + lane]
        for r in range(0, N_GROUPS, ROWS):
            at = first_loading + r * LANES
            for f in range(0, n_types, LANES):
                add_block(
                    d_types, r * wide + f, wide, multiply_block(draws, at, LANES, 1, d_shapes_by_spot, f, LANES, wide)
                )
            products = multiply_block(types, r * wide, wide, 1, d_shapes, 0, n_types, LANES)
            for row in range(ROWS):
                if r + row < N_GROUPS:
                    store(pull, at + row * LANES, products[row] * load(draws, at + row * LANES))
        groups = load(draws, GROUPS * LANES)
        shape, rate = groups * (1 / N_GROUPS), groups / load(draws, CELLS * LANES)
        loc_sum = mean_sum = splat(0.0)
        for at in range(first_loading, first_type, LANES):
            loc_sum, mean_sum = loc_sum + load(state, at), mean_sum + load(means, at)
            store(shapes, at, shape)
            store(prior_rates, at, rate)

        # The three sites with one number.
        d_log_rate, d_log_shape = groups - rate * mean_sum, shape * loc_sum + groups * (log(rate) - digamma(shape))
        alpha, section_mean = load(detection_alpha, spot), load(detection_mean, spot)
        for place, own_shape, own_rate, own_pull in (
            (CELLS, load(expected_cells, spot), splat(1.0), splat(0.0) - d_log_rate),
            (GROUPS, splat(GROUPS_PER_SPOT), splat(1.0), d_log_rate + d_log_shape),
            (DETECTION, alpha, alpha / section_mean, d_log_y),
        ):
            store(shapes, place * LANES, own_shape)
            store(prior_rates, place * LANES, own_rate)
            store(pull, place * LANES, own_pull)
        store(d_detection_mean, spot, alpha / section_mean * (load(means, DETECTION * LANES) / section_mean - 1.0))

        terms = splat(0.0)
        for at in range(0, length if with_value else 0, LANES):
            shape, rate = load(shapes, at), load(prior_rates, at)
            terms = terms + shape * (load(state, at) + log(rate)) - log_gamma(shape) - rate * load(means, at)
            terms = terms + log(load(scales, at)) + _ENTROPY_CONSTANT
        value += total(terms * is_real)

        for place in range(length // LANES):
            at, rate = place * LANES, load_splat(rates, place) * is_real
            scale, rate_mean, others = load(scales, at), load(prior_rates, at) * load(means, at), load(pull, at)
            d_loc = rate_mean - load(shapes, at) - others
            d_raw = (rate_mean * scale - 1.0 / scale - others * sign * load(table, offset + at)) * load(slopes, at)
            _adam(state, at, length, d_loc, rate, unbiasing)
            _adam(state, at + length, length, d_raw, rate, unbiasing)
        for at in range(first_loading, first_type, LANES):
            limit = at_most(at_least(HIGHEST_LOADING - load(state, at), splat(NARROWEST_LIMIT)), splat(WIDEST_LOADING))
            store(state, at + length, at_most(load(state, at + length), limit))
    return value, d_types

"""Functions and small matrix products on the vectors of simd.py, for the CPU kernels."""

from typing import Any

import numba
import numpy as np

from spotatlas.engine.kernels.simd import (
    LANES,
    if_less,
    load,
    load_splat,
    nearest_power_of_two,
    power_of_two,
    rounded,
    splat,
    store,
)

Array = np.ndarray
ROWS = 6  # 6 x 16 sums take 12 of AVX2's 16 registers, and leave room for the operands
_LOG_TWO = 0.6931471805599453

# These allocate nothing, so they can do without reference counts, which threads would fight over.
inlined = numba.njit(error_model="numpy", _nrt=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


@inlined
def at_least(values: Any, limit: Any) -> Any:
    """A NaN stays one."""
    return if_less(values, limit, limit, values)


@inlined
def at_most(values: Any, limit: Any) -> Any:
    return if_less(limit, values, limit, values)


@inlined
def _log1p_near_zero(small: Any) -> Any:
    s = small / (small + 2.0)
    z = s * s
    return s * (2.0 + z * (2 / 3 + z * (2 / 5 + z * (2 / 7 + z * (2 / 9)))))


@inlined
def log1p(t: Any) -> Any:
    n, inverse = nearest_power_of_two(t + 1.0)
    # t itself where it is small, so that it keeps its precision
    return n * _LOG_TWO + _log1p_near_zero(t * inverse + (inverse - 1.0))


@inlined
def log(x: Any) -> Any:
    """Finite at zero."""
    n, inverse = nearest_power_of_two(x)
    return n * _LOG_TWO + _log1p_near_zero(x * inverse - 1.0)


@inlined
def exp(x: Any) -> Any:
    """Never below 1e-26, as products of smaller numbers are slow. Infinite above 1e38, and a NaN stays one."""
    within = at_least(x, splat(-60.0))
    n = rounded(within * (1 / _LOG_TWO))
    r = within - n * 0.693359375 - n * -2.12194440e-4  # log 2 in two parts, of which the first is exact
    series = 1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return if_less(x, splat(88.0), series * power_of_two(n), x * np.inf)


@inlined
def softplus(raw: Any) -> tuple[Any, Any]:
    """And its slope."""
    zero = splat(0.0)
    small = exp(if_less(raw, zero, raw, zero - raw))
    return at_least(raw, zero) + log1p(small), if_less(raw, zero, small, splat(1.0)) / (small + 1.0)


@inlined
def digamma(x: Any) -> Any:
    """Of positive values below 1e18."""
    steps = (x + x + 1.0) / (x * (x + 1.0)) + (x + x + 5.0) / ((x + 2.0) * (x + 3.0))
    inverse = 1.0 / (x + 4.0)  # far enough out for the asymptotic series
    z = inverse * inverse
    return log(x + 4.0) - inverse * 0.5 - z * (1 / 12 - z * (1 / 120 - z * (1 / 252))) - steps


@inlined
def log_gamma(x: Any) -> Any:
    """Of positive values below 1e18."""
    far = x + 4.0
    inverse = 1.0 / far
    z = inverse * inverse
    stirling = (far - 0.5) * log(far) - far + 0.9189385332046727 + inverse * (1 / 12 - z * (1 / 360 - z * (1 / 1260)))
    return stirling - log(x * (x + 1.0)) - log((x + 2.0) * (x + 3.0))


@inlined
def multiply_block(
    a: Array, a_at: int, a_row: int, a_step: int, b: Array, b_at: int, depth: int, b_step: int
) -> tuple[Any, ...]:
    """A ROWS x depth block of `a` times a depth x LANES block of `b`, given as offsets and strides."""
    c0 = c1 = c2 = c3 = c4 = c5 = splat(0.0)
    for k in range(depth):
        row, at = load(b, b_at + k * b_step), a_at + k * a_step
        c0 = c0 + load_splat(a, at) * row
        c1 = c1 + load_splat(a, at + a_row) * row
        c2 = c2 + load_splat(a, at + 2 * a_row) * row
        c3 = c3 + load_splat(a, at + 3 * a_row) * row
        c4 = c4 + load_splat(a, at + 4 * a_row) * row
        c5 = c5 + load_splat(a, at + 5 * a_row) * row
    return c0, c1, c2, c3, c4, c5


@inlined
def add(out: Array, at: int, values: Any) -> None:
    store(out, at, load(out, at) + values)


@inlined
def add_block(out: Array, at: int, stride: int, block: tuple[Any, ...]) -> None:
    for row in range(ROWS):
        add(out, at + row * stride, block[row])


@inlined
def store_block(out: Array, at: int, stride: int, block: tuple[Any, ...]) -> None:
    for row in range(ROWS):
        store(out, at + row * stride, block[row])


@numba.njit(error_model="numpy")
def aligned_empty(size: int) -> Array:
    buffer = np.empty(size + LANES, np.float32)
    offset = -np.intp(buffer.ctypes.data // 4) % LANES
    return buffer[offset : offset + size]


@numba.njit(error_model="numpy")
def aligned_zeros(size: int) -> Array:
    array = aligned_empty(size)
    array.fill(0)
    return array

"""The elementwise work on a log-normal guide: one pass over memory on a CPU, and PyTorch's operations elsewhere.

`parameters` has two rows: each entry's location, and its scale before the softplus. All tensors are float32 and
contiguous. The loops have no branch and no call, so that LLVM turns them into vector instructions.
"""

from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from numba.extending import intrinsic
from torch import Tensor

Array = np.ndarray
f32 = np.float32
_PIECE = 2**13  # entries that a thread takes at a time
_inner = numba.njit(error_model="numpy", _nrt=False, forceinline=True, fastmath={"contract"})
_threaded = numba.njit(error_model="numpy", parallel=True, cache=True)


def draw(parameters: Tensor, noise: Tensor) -> Tensor:
    """Three rows: the scale, the draw that `noise` gives, and the mean."""
    if parameters.device.type != "cpu":
        loc, scale = parameters[0], F.softplus(parameters[1])
        return torch.stack([scale, (loc + scale * noise).exp(), (loc + scale * scale / 2).exp()])
    out = parameters.new_empty(3, len(noise))
    _draw(parameters.numpy(), noise.numpy(), out.numpy())
    return out


def finish_gradient(
    terms: Tensor, d_draws: Tensor, parameters: Tensor, noise: Tensor, drawn: Tensor, weight: float
) -> None:
    """Turn `terms`, each entry's prior shape and its prior rate times its mean, into the gradient of the loss.

    `d_draws` is the gradient of the rest of the ELBO for each draw, and `weight` scales the entries' own terms.
    """
    if terms.device.type == "cpu":
        _finish(*(tensor.numpy() for tensor in (terms, d_draws, parameters, noise, drawn)), f32(weight))
        return
    (shape, rate_mean), scale, d_log = terms, drawn[0], d_draws * drawn[1]
    d_scale = weight * (rate_mean * scale - 1 / scale) - d_log * noise
    terms.copy_(torch.stack([weight * (rate_mean - shape) - d_log, d_scale * parameters[1].sigmoid()]))


def digamma(values: Tensor) -> Tensor:
    """Of positive values."""
    if values.device.type != "cpu" or values.numel() < _PIECE // 8:
        return values.digamma()
    out = values.new_empty(values.shape)
    _digamma(values.contiguous().view(-1).numpy(), out.view(-1).numpy())
    return out


@intrinsic
def _as_float(_: Any, bits: Any) -> Any:
    return numba.float32(numba.int32), lambda c, builder, s, args: builder.bitcast(
        args[0], c.get_value_type(s.return_type)
    )


@intrinsic
def _as_bits(_: Any, value: Any) -> Any:
    return numba.int32(numba.float32), lambda c, builder, s, args: builder.bitcast(
        args[0], c.get_value_type(s.return_type)
    )


@_inner
def _exp(x: Any) -> Any:
    """Never below 1e-37, and infinite above 1e38. A NaN stays one."""
    within = f32(-85) if x < f32(-85) else x
    n = np.floor(within * f32(1.4426950408889634) + f32(0.5))
    r = within - n * f32(0.693359375) - n * f32(-2.12194440e-4)  # log 2 in two parts, of which the first is exact
    series = f32(1 / 24) + r * (f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040)))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * series)))
    result = series * _as_float(np.int32((np.int32(n) + 127) << 23))
    return result if x < f32(88) else x * f32(np.inf)


@_inner
def _twice_atanh(s: Any) -> Any:
    """log((1 + s) / (1 - s)), for s up to a third."""
    z = s * s
    series = f32(2 / 7) + z * (f32(2 / 9) + z * (f32(2 / 11) + z * f32(2 / 13)))
    return s * (f32(2) + z * (f32(2 / 3) + z * (f32(2 / 5) + z * series)))


@_inner
def _log(x: Any) -> Any:
    bits = _as_bits(x)
    mantissa = _as_float(np.int32((bits & 0x7FFFFF) | 0x3F800000))
    return f32(np.int32((bits >> 23) - 127)) * f32(0.6931471805599453) + _twice_atanh(
        (mantissa - f32(1)) / (mantissa + f32(1))
    )


@_inner
def _draw_piece(loc: Array, raw: Array, noise: Array, scales: Array, draws: Array, means: Array) -> None:
    for i in range(len(loc)):
        small = _exp(-abs(raw[i]))
        scales[i] = max(raw[i], f32(0)) + _twice_atanh(small / (small + f32(2)))
    for i in range(len(loc)):
        draws[i] = _exp(loc[i] + scales[i] * noise[i])
    for i in range(len(loc)):
        means[i] = _exp(loc[i] + scales[i] * scales[i] * f32(0.5))


@_threaded
def _draw(parameters: Array, noise: Array, out: Array) -> None:
    for piece in numba.prange(-(-len(noise) // _PIECE)):
        at = slice(piece * _PIECE, (piece + 1) * _PIECE)
        _draw_piece(parameters[0][at], parameters[1][at], noise[at], out[0][at], out[1][at], out[2][at])


@_inner
def _finish_piece(
    shapes: Array, rate_means: Array, d_draws: Array, raw: Array, noise: Array, scales: Array, draws: Array, weight: Any
) -> None:
    for i in range(len(shapes)):
        d_log, rate_mean = d_draws[i] * draws[i], rate_means[i]
        shapes[i] = weight * (rate_mean - shapes[i]) - d_log
        d_scale = weight * (rate_mean * scales[i] - f32(1) / scales[i]) - d_log * noise[i]
        rate_means[i] = d_scale / (f32(1) + _exp(-raw[i]))


@_threaded
def _finish(terms: Array, d_draws: Array, parameters: Array, noise: Array, drawn: Array, weight: Any) -> None:
    for piece in numba.prange(-(-len(noise) // _PIECE)):
        at = slice(piece * _PIECE, (piece + 1) * _PIECE)
        _finish_piece(
            terms[0][at], terms[1][at], d_draws[at], parameters[1][at], noise[at], drawn[0][at], drawn[1][at], weight
        )


@_inner
def _digamma_piece(values: Array, out: Array) -> None:
    for i in range(len(values)):
        x, one = values[i], f32(1)
        steps = one / x + one / (x + one) + one / (x + f32(2)) + one / (x + f32(3))
        inverse = one / (x + f32(4))  # far enough out for the asymptotic series
        z = inverse * inverse
        series = z * (f32(1 / 12) - z * (f32(1 / 120) - z * f32(1 / 252)))
        out[i] = _log(x + f32(4)) - inverse * f32(0.5) - series - steps


@_threaded
def _digamma(values: Array, out: Array) -> None:
    for piece in numba.prange(-(-len(values) // _PIECE)):
        at = slice(piece * _PIECE, (piece + 1) * _PIECE)
        _digamma_piece(values[at], out[at])

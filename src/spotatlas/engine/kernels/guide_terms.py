"""The elementwise work on a log-normal guide: one pass over memory on a CPU, and PyTorch's operations elsewhere.

`parameters` has two rows: each entry's location, and its scale before the softplus. All tensors are float32 and
contiguous.
"""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from spotatlas.core.compiled import compiled
from spotatlas.engine.kernels.cpu_threads import NUMBA_DEVICES, in_shares
from spotatlas.engine.kernels.simd import LANES, load_until, store_until
from spotatlas.engine.kernels.vector_maths import exp, softplus

Array = np.ndarray
_LEAST_ENTRIES = 2**16  # for which waking a thread pays


def draw(parameters: Tensor, noise: Tensor) -> Tensor:
    """Three rows: the scale, the draw that `noise` gives, and the mean."""
    if parameters.device.type not in NUMBA_DEVICES:
        loc, scale = parameters[0], F.softplus(parameters[1])
        return torch.stack([scale, (loc + scale * noise).exp(), (loc + scale * scale / 2).exp()])
    out = parameters.new_empty(3, len(noise))
    _on_all_threads(_draw, parameters, noise, out)
    return out


def finish_gradient(
    terms: Tensor, d_draws: Tensor, parameters: Tensor, noise: Tensor, drawn: Tensor, weight: float
) -> None:
    """Turn `terms`, each entry's prior shape and its prior rate times its mean, into the gradient of the loss.

    `d_draws` is the gradient of the rest of the ELBO for each draw, and `weight` scales the entries' own terms.
    """
    if terms.device.type in NUMBA_DEVICES:
        _on_all_threads(_finish, terms, d_draws, parameters, noise, drawn, numbers=(float(weight),))
        return
    (shape, rate_mean), scale, d_log = terms, drawn[0], d_draws * drawn[1]
    d_scale = weight * (rate_mean * scale - 1 / scale) - d_log * noise
    terms.copy_(torch.stack([weight * (rate_mean - shape) - d_log, d_scale * parameters[1].sigmoid()]))


def _on_all_threads(loop: Callable[..., None], *tensors: Tensor, numbers: tuple[float, ...] = ()) -> None:
    arrays = [tensor.numpy() for tensor in tensors]
    in_shares(arrays[0].shape[-1], lambda *share: loop(*arrays, *numbers, *share), least=_LEAST_ENTRIES)


@compiled
def _draw(parameters: Array, noise: Array, out: Array, start: int, stop: int) -> None:
    locs, raws, scales, draws, means = parameters[0], parameters[1], out[0], out[1], out[2]
    for at in range(start, stop, LANES):
        loc, (scale, _) = load_until(locs, at, stop), softplus(load_until(raws, at, stop))
        store_until(scales, at, stop, scale)
        store_until(draws, at, stop, exp(loc + scale * load_until(noise, at, stop)))
        store_until(means, at, stop, exp(loc + scale * scale * 0.5))


@compiled
def _finish(
    terms: Array, d_draws: Array, parameters: Array, noise: Array, drawn: Array, weight: float, start: int, stop: int
) -> None:
    shapes, rate_means, raws, draws = terms[0], terms[1], parameters[1], drawn[1]
    for at in range(start, stop, LANES):
        (scale, slope), rate_mean = softplus(load_until(raws, at, stop)), load_until(rate_means, at, stop)
        d_log = load_until(d_draws, at, stop) * load_until(draws, at, stop)
        d_scale = weight * (rate_mean * scale - 1.0 / scale) - d_log * load_until(noise, at, stop)
        store_until(shapes, at, stop, weight * (rate_mean - load_until(shapes, at, stop)) - d_log)
        store_until(rate_means, at, stop, d_scale * slope)

"""Run a compiled loop on as many threads as torch uses. The same number of threads gives the same bits."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

Result = TypeVar("Result")

NUMBA_DEVICES = {"cpu"}  # all others take the routes in plain PyTorch


def in_shares(size: int, work: Callable[[int, int], Result], *, least: int) -> list[Result]:
    """Call `work(start, stop)` for consecutive shares of `range(size)`, none much smaller than `least`."""
    n_shares = max(1, min(torch.get_num_threads(), size // max(1, least)))
    edges = [size * share // n_shares for share in range(n_shares + 1)]
    pool = _pool(torch.get_num_threads())
    others = [pool.submit(work, edges[share], edges[share + 1]) for share in range(1, n_shares)]
    return [work(0, edges[1]), *(other.result() for other in others)]


@cache
def _pool(n_threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(n_threads)


os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of its parent's threads

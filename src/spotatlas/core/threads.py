"""Work on several sections at once. NumPy, SciPy and numba release the interpreter's lock, so threads will do."""

import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Answer = TypeVar("Answer")

MOST_THREADS = 4  # each holds a section's work in memory, and more would mostly wait for the interpreter
_NAME = "spotatlas-worker"
_limit: ContextVar[int | None] = ContextVar("limit", default=None)


def allowed_threads() -> int:
    """Snakemake tells a job its threads through OMP_NUM_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    stated = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(MOST_THREADS, cores, _limit.get() or (int(stated) if stated.isdecimal() else cores)))


@contextmanager
def limited_threads(most: int | None) -> Iterator[None]:
    """For a fit, and for stages that run without Snakemake.

    BLAS gets one thread. Its threads spin while they wait for each other, so on a machine that is busy with anything
    else, many small products take twenty times as long.
    """
    token = _limit.set(most)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        _limit.reset(token)


def in_threads(function: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
    """Like `map`. Only a few answers wait to be taken, and they come in order, so no sum depends on the threads."""
    n_threads = allowed_threads()
    is_single = isinstance(items, Sized) and len(items) < 2  # which leaves the threads to the function itself
    if is_single or n_threads == 1 or threading.current_thread().name.startswith(_NAME):
        yield from map(function, items)
        return
    # Libraries set filters of warnings for a moment. Two threads that do so at once can leave one set for good.
    with warnings.catch_warnings(), threadpool_limits(1, "blas"), ThreadPoolExecutor(n_threads, _NAME) as pool:
        waiting: deque[Future[Answer]] = deque()
        try:
            for item in items:
                waiting.append(pool.submit(function, item))
                if len(waiting) > 2 * n_threads:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

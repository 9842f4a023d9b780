"""What every training loop does on the side: say how far it is, and save its state now and then."""

import logging
import time
from collections.abc import Callable
from contextvars import ContextVar
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch

from spotatlas.core.files import atomic

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 15
_LEAST_SECONDS_BETWEEN_SAVES = 3
_MOST_TIME_SPENT_SAVING = 0.02

# Told the step and the number of steps at every report. A notebook's progress bar listens here.
listener: ContextVar[Callable[[int, int], None] | None] = ContextVar("listener", default=None)


class Progress:
    def __init__(self, first_step: int = 0) -> None:
        self._first_step, self._started, self._next_line = first_step, time.monotonic(), 0.0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def report(self, step: int, n_steps: int, loss: float, *, is_exact: bool = True) -> None:
        if tell := listener.get():
            tell(step, n_steps)
        if self.seconds < self._next_line and step < n_steps:
            return
        self._next_line = self.seconds + _SECONDS_BETWEEN_LINES
        left = timedelta(seconds=round(self.seconds / max(1, step - self._first_step) * (n_steps - step)))
        log.info("Step %d of %s%d, loss %.7g, %s left", step, "" if is_exact else "about ", n_steps, loss, left)


class Checkpoint:
    """Saved so often that no warning of a kill is needed. Out-of-memory and kill -9 give none."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._next_save = time.monotonic() + _LEAST_SECONDS_BETWEEN_SAVES

    def load(self) -> Any | None:
        if not self._path.exists():
            return None
        try:
            state = torch.load(self._path, map_location="cpu", weights_only=True)
        except Exception as failure:  # a node that dies can leave even a renamed file unwritten
            log.warning("Starting afresh, as the checkpoint %s cannot be read: %r", self._path, failure)
            return None
        log.info("Resuming from step %d of %s", state["step"], self._path)
        return state

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save

    def save(self, make_state: Callable[[], Any | None]) -> None:
        """`make_state` gives None on the ranks that do not write."""
        started = time.monotonic()
        if (state := make_state()) is not None:
            with atomic(self._path) as partial:
                torch.save(state, partial)
        cost = time.monotonic() - started
        self._next_save = time.monotonic() + max(_LEAST_SECONDS_BETWEEN_SAVES, cost / _MOST_TIME_SPENT_SAVING)

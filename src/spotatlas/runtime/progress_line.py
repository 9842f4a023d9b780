"""How far a long stage is, from the steps that its jobs log."""

import re
import shutil
import time
from typing import TextIO

from tqdm import tqdm

_STEP = re.compile(r"Step (\d+) of (?:about )?(\d+)")
_SECONDS_UNSHOWN = 5
_SECONDS_BETWEEN_LINES = 300  # in a file, where a line cannot be drawn again


class ProgressLine:
    """Its total is the stage's number of jobs, and it never goes back, though a fit may revise its number of steps."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._is_drawn = stream, False
        self._stage, self._started, self._due, self._done = "", 0.0, 0.0, 0.0

    def show(self, stage: str, logs: list[str], n_finished: int, n_jobs: int) -> None:
        """`logs` are those of the stage's running jobs."""
        now, is_terminal = time.monotonic(), self._stream.isatty()
        if stage != self._stage:
            self._stage, self._started, self._done = stage, now, 0.0
            self._due = now + (_SECONDS_UNSHOWN if is_terminal else _SECONDS_BETWEEN_LINES)
        steps = [found[-1] for log in logs if (found := _STEP.findall(log))]
        self._done = max(self._done, n_finished + sum(int(step) / max(1, int(total)) for step, total in steps))
        if now < self._due:
            return
        line = tqdm.format_meter(
            min(self._done, n_jobs),
            n_jobs,
            now - self._started,
            ncols=min(80, shutil.get_terminal_size().columns - 1),
            prefix=stage,
            ascii=True,
            bar_format="{l_bar}{bar}| {elapsed}" if self._done else "{desc}: {elapsed}",
        )
        self._stream.write(f"\r{line}\x1b[K" if is_terminal else f"{line}\n")
        self._stream.flush()
        self._is_drawn, self._due = is_terminal, now + (0 if is_terminal else _SECONDS_BETWEEN_LINES)

    def clear(self) -> None:
        if self._is_drawn:
            self._stream.write("\r\x1b[K")
            self._stream.flush()
            self._is_drawn = False

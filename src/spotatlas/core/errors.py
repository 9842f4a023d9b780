"""Failures that the user can mend. They are shown as a message, never as a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """One or more problems, each of which names the file, the cause and the cure."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return self.problems[0]
        return "\n".join([f"{len(self.problems)} problems:", *(f"  - {problem}" for problem in self.problems)])


@contextmanager
def collecting(problems: list[str], prefix: str = "") -> Iterator[None]:
    """Add the block's `UserError` to `problems` and go on, so that the user learns of all of them in one run."""
    try:
        yield
    except UserError as error:
        problems += [prefix + problem for problem in error.problems]

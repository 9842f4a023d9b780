"""Run a function inside a context that may change its arguments."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any


def within(context: Callable[..., AbstractContextManager[dict[str, Any]]], function: Callable[..., Any]) -> Any:
    """Not in a rule file, as Snakemake would then blame that file for every error that passes through."""

    def wrapped(**arguments: Any) -> Any:
        with context(**arguments) as changed:
            return function(**arguments | changed)

    return wrapped

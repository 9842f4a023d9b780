"""The mark of a function that a rule calls."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ConfigDict, validate_call

Function = TypeVar("Function", bound=Callable[..., Any])


def stage(function: Function) -> Function:
    """Turn a rule's strings and plain dicts into the paths and settings that the function's annotations ask for.

    A stage has no defaults and sees no config, so a setting that its rule forgets is an error.
    """
    return validate_call(config=ConfigDict(arbitrary_types_allowed=True))(function)

"""The `spotatlas` command."""

from spotatlas.cli.commands import main

__all__ = ["main"]

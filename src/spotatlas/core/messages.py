"""Pieces that the messages to users share."""

from collections.abc import Iterable
from difflib import get_close_matches


def listing(values: Iterable[object], *, most: int = 5) -> str:
    """Quote the first few values and count the rest."""
    values = list(values)
    shown = ", ".join(f"'{str(value)[:80]}'" for value in values[:most])
    return f"{shown} and {len(values) - most:,} more" if len(values) > most else shown


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def choices(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    by_lower_case = {name.lower(): name for name in known}
    if nearest := get_close_matches(wrong.lower(), by_lower_case, n=1, cutoff=0.75):
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    return f"It has {listing(by_lower_case.values(), most=30) or 'none'}."

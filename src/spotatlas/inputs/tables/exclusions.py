"""The table of spots to leave out."""

import re
from collections.abc import Collection

import pandas as pd

from spotatlas.core.errors import UserError
from spotatlas.core.messages import counted, listing
from spotatlas.inputs.tables.spot_table import read_spot_table


class Exclusions:
    def __init__(self, path: str | None) -> None:
        self._path = path
        by_section = read_spot_table(path).groupby("section")["barcode"] if path else []
        self._barcodes: dict[str, set[str]] = {name: set(barcodes) for name, barcodes in by_section}

    def check_sections(self, names: Collection[str]) -> list[str]:
        """A list may cover more sections than this run has, but it may not misspell them. Return warnings."""
        unknown = [name for name in self._barcodes if name not in names]
        if not unknown:
            return []
        spellings = {_loosely(name) for name in names}
        message = f"{self._path} names the section {listing(unknown)}, but the sections are {listing(names)}."
        if len(unknown) == len(self._barcodes) or any(_loosely(name) in spellings for name in unknown):
            raise UserError(f"{message} Spell the names alike.")
        return [f"{message} Those rows are ignored."]

    def listed(self, section: str, barcodes: pd.Series, *, suffix: str) -> tuple[pd.Series, list[str]]:
        """Which barcodes to leave out, and warnings. The list may end them in `suffix`, as an aggregated run does."""
        wanted = {re.sub(f"{suffix}$", "-1", barcode) for barcode in self._barcodes.get(section, ())}
        listed = barcodes.isin(wanted)
        if absent := sorted(wanted - set(barcodes[listed])):
            message = (
                f"{self._path} lists {counted(len(absent), 'barcode')} that section '{section}' does not have in "
                f"its tissue ({listing(absent, most=3)})."
            )
            if not listed.any() and {*map(_shape, absent)}.isdisjoint(map(_shape, barcodes)):
                raise UserError(f"{message} Write them as the section does: {listing(barcodes[:2])}.")
            return listed, [message]
        return listed, []


def _loosely(name: str) -> str:
    """What is left of a name after a spreadsheet or a typist has had it."""
    return re.sub(r"[\W_]", "", name.casefold()).lstrip("0")


def _shape(barcode: str) -> str:
    return re.sub(r"\d+", "0", re.sub(r"[ACGT]+", "A", barcode))

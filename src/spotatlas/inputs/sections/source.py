"""What the readers of all formats hand to the ingest."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from spotatlas.inputs.matrices.tiles import CountSlot
from spotatlas.store.records import Section


@dataclass
class RawSection(Section):
    outside: pd.Series = field(default_factory=lambda: pd.Series(dtype=object))
    """The barcodes that the file puts outside the tissue, by row of the matrix."""
    has_glass: bool = False
    """Whether the matrix is meant to cover the whole slide, so that spots outside the tissue are no loss."""
    suffix: str = "-1"
    """What its barcodes ended in, in a run of `spaceranger aggr`."""


@dataclass
class Source:
    """One open matrix, and the sections that its rows belong to."""

    file: Path
    counts: CountSlot
    positions_file: Path
    sections: list[RawSection] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Why some sections could not be read, where the others could."""
    unread: list[str] = field(default_factory=list)
    """The file's other sections, which were not asked for."""

"""What the readers of all formats hand to the ingest."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from spotatlas.inputs.matrices.tiles import Matrix
from spotatlas.inputs.sections.images import Image


@dataclass
class RawSection:
    name: str
    assay: str
    spots: pd.DataFrame
    """`barcode`, `x` and `y` (NaN if it has no position), indexed by row of the matrix."""
    obs: pd.DataFrame
    """The other columns, with the same index."""
    image: Image | None = None
    spot_diameter: float | None = None
    excluded: list[str] = field(default_factory=list)


@dataclass
class Source:
    """One open matrix, and the sections that its rows belong to."""

    file: Path
    slot: str
    """What to call the matrix in a message."""
    matrix: Matrix
    genes: pd.DataFrame
    """`symbol` and `id`, indexed by column of the matrix."""
    positions_file: Path
    sections: list[RawSection] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Why some sections could not be read, where the others could."""

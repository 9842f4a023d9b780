"""What is kept of a section beside its counts."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

LONGEST_SIDE = 600  # of a stored image
DETAIL_SIDE = 4000  # Space Ranger's hires image has 2,000 to 6,000


@dataclass(frozen=True)
class Image:
    pixels: np.ndarray
    """Rows x columns x RGB, as uint8."""
    scale: float
    """Pixels of this image for each full-resolution pixel."""
    detail: bytes | None = None
    """The same picture as a JPEG of up to `DETAIL_SIDE` pixels, if it came larger than `pixels`."""


@dataclass
class Section:
    name: str
    assay: str
    spots: pd.DataFrame
    """`barcode`, `x` and `y` (NaN if it has no position), indexed by row of the matrix."""
    obs: pd.DataFrame
    """The other columns, with the same index."""
    image: Image | None = None
    spot_diameter: float | None = None
    microns_per_pixel: float | None = None
    dropped: dict[str, str] = field(default_factory=dict)
    """The reason for each barcode that was left out."""

"""A table for each section, to import into Loupe Browser. It takes categories, not numbers."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.analysis.patterns import Patterns
from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.files import atomic, write_csv
from spotatlas.store.sections import safe_name

_PLAIN_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))[a-z0-9][\w.-]{0,99}", re.ASCII | re.IGNORECASE)


def write_loupe(folder: Path, atlas: AtlasFile, proportions: np.ndarray, patterns: Patterns) -> None:
    table = pd.DataFrame(
        {
            "Barcode": atlas.obs["barcode"].to_numpy(),
            "Region": pd.Categorical(patterns.regions).rename_categories("Region {}".format),
            "Commonest cell type": pd.Categorical.from_codes(proportions.argmax(axis=1), atlas.cell_types),
            "Niche": pd.Categorical(patterns.niches.of_spots).rename_categories("Niche {}".format),
        }
    )
    with atomic(folder) as new:
        for rows, name in zip(atlas.sections.values(), loupe_names(atlas.sections), strict=True):
            write_csv(new / name, table.iloc[rows])


def loupe_names(sections: Iterable[str]) -> list[str]:
    """The section's own name, where that is safe and unambiguous on every file system."""
    sections = list(sections)
    uses = Counter(name.lower() for name in sections)
    return [
        f"{name if _PLAIN_NAME.fullmatch(name) and uses[name.lower()] == 1 else safe_name(name)}.csv"
        for name in sections
    ]

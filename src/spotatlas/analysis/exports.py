"""Write results/tables/."""

import re
import shutil
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.analysis.compare import compare
from spotatlas.analysis.composition import describe_sections, section_means, summarise
from spotatlas.analysis.design import read_design
from spotatlas.analysis.patterns import find_colocation, find_regions
from spotatlas.atlas.reader import AtlasFile
from spotatlas.config import Analysis
from spotatlas.core.files import write_csv, write_json
from spotatlas.core.stage import stage
from spotatlas.inputs.sections.store import safe_name

_PLAIN_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))[a-z0-9][\w.-]{0,99}", re.ASCII | re.IGNORECASE)


@stage
def analyse(*, atlas: Path, loupe: Path, answers: Path, analysis: Analysis, seed: int, **table_files: Path) -> None:
    """`answers` is for the report, which takes its names unaltered from there."""
    _write_tables(AtlasFile(atlas), analysis, seed, table_files, loupe, answers)


def _write_tables(
    atlas: AtlasFile, analysis: Analysis, seed: int, table_files: dict[str, Path], loupe: Path, answers: Path
) -> None:
    sections, types = describe_sections(atlas), atlas.cell_types
    proportions, cells = atlas.values("proportions"), atlas.values("cells")
    regions = find_regions(proportions, resolution=analysis.region_resolution, seed=seed)
    group_cells, shares = find_colocation(cells, n_factors=analysis.colocation_factors, seed=seed)
    groups = [f"group_{number + 1}" for number in range(shares.shape[1])]
    by_region = pd.DataFrame(proportions, columns=types).groupby(regions).mean()
    comparisons = compare(section_means(atlas, "proportions"), read_design(analysis, sections))

    spots = atlas.obs[["section", "barcode"]]
    region_sizes = pd.DataFrame({"region": by_region.index, "n_spots": np.bincount(regions)[by_region.index]})
    tables = {
        "proportions": _beside(spots, proportions, types),
        "cells": _beside(spots, cells, types),
        "regions": spots.assign(region=regions),
        "region_composition": _beside(region_sizes, by_region.to_numpy(), types),
        "colocation": _beside(pd.DataFrame({"cell_type": types}), shares, groups),
        "colocation_cells": _beside(spots, group_cells, groups),
        "section_summary": summarise(atlas),
        "comparisons": comparisons,
    }
    for name, table in tables.items():
        write_csv(table_files[name], table)
    _write_loupe(loupe, atlas, regions, proportions)
    write_json(
        answers,
        {
            "regions": regions.tolist(),
            "region_composition": by_region.to_numpy().T.tolist(),
            "colocation": shares.tolist(),
            "comparisons": _records(comparisons),
        },
    )


def _records(table: pd.DataFrame) -> list[dict[str, object]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _beside(keys: pd.DataFrame, values: np.ndarray, names: list[str]) -> pd.DataFrame:
    taken = {*keys.columns}
    columns = [f"{name} (cell type)" if name in taken else name for name in names]
    return pd.concat([keys.reset_index(drop=True), pd.DataFrame(values, columns=columns)], axis=1)


def _write_loupe(folder: Path, atlas: AtlasFile, regions: np.ndarray, proportions: np.ndarray) -> None:
    """Loupe Browser imports categories, not numbers."""
    shutil.rmtree(folder, ignore_errors=True)
    for rows, name in zip(atlas.sections.values(), loupe_names(atlas.sections), strict=True):
        table = {
            "Barcode": atlas.obs["barcode"].iloc[rows].to_numpy(),
            "Region": [f"Region {number}" for number in regions[rows]],
            "Commonest cell type": np.array(atlas.cell_types, object)[proportions[rows].argmax(axis=1)],
        }
        write_csv(folder / name, pd.DataFrame(table))


def loupe_names(sections: Iterable[str]) -> list[str]:
    """The section's own name, where that is safe and unambiguous on every file system."""
    sections = list(sections)
    uses = Counter(name.lower() for name in sections)
    return [
        f"{name if _PLAIN_NAME.fullmatch(name) and uses[name.lower()] == 1 else safe_name(name)}.csv"
        for name in sections
    ]

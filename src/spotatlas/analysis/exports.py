"""Write results/tables/."""

import re
import shutil
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spotatlas.analysis.answers import statistics_for_report
from spotatlas.analysis.composition import summarise
from spotatlas.analysis.contrasts import KEYS
from spotatlas.analysis.findings import Findings, run_statistics
from spotatlas.analysis.patterns import find_colocation, find_regions
from spotatlas.analysis.spatial.niches import find_niches
from spotatlas.atlas.reader import AtlasFile
from spotatlas.config import Analysis
from spotatlas.core.files import write_csv, write_json
from spotatlas.core.stage import stage
from spotatlas.store.sections import SectionStore, safe_name

_PLAIN_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))[a-z0-9][\w.-]{0,99}", re.ASCII | re.IGNORECASE)


@stage
def analyse(
    *,
    atlas: Path,
    sections: Path,
    loupe: Path,
    answers: Path,
    analysis: Analysis,
    seed: int,
    selection: Path | None = None,
    pitch_um: float | None = None,
    **table_files: Path,
) -> None:
    """`answers` is for the report, which takes its names unaltered from there."""
    merged = AtlasFile(atlas)
    found = run_statistics(merged, SectionStore(sections), analysis, scratch=answers.parent)
    for name, table in _statistics_tables(found, merged.cell_types).items():
        write_csv(table_files[name], table)
    shown = statistics_for_report(found, merged.cell_types)
    del found  # the spots' tables need its memory
    write_json(answers, shown | _write_patterns(merged, analysis, seed, table_files, loupe), indent=None)


def _statistics_tables(found: Findings, types: list[str]) -> dict[str, pd.DataFrame]:
    keys, untested = [*KEYS, "gene"], found.genes.untested
    return {
        "comparisons": found.comparisons,
        "comparisons_within": found.comparisons_within,
        "by_annotation": found.by_annotation,
        "differential_expression": found.genes.tested,
        "genes_not_tested": _beside(untested[keys], untested.drop(columns=keys), types),
        "neighbours": found.neighbours.by_section(),
        "neighbour_summary": found.neighbour_summary,
        "neighbour_comparisons": found.neighbour_comparisons,
    }


def _write_patterns(
    atlas: AtlasFile, analysis: Analysis, seed: int, table_files: dict[str, Path], loupe: Path
) -> dict[str, Any]:
    """The tables that only describe. Returns what the report shows of them."""
    proportions, cells, types = atlas.values("proportions"), atlas.values("cells"), atlas.cell_types
    regions = find_regions(proportions, resolution=analysis.region_resolution, seed=seed)
    niches, stability = find_niches(proportions, atlas.coordinates, atlas.sections, n_niches=analysis.niches)
    group_cells, shares = find_colocation(cells, n_factors=analysis.colocation_factors, seed=seed)
    groups = [f"group_{number + 1}" for number in range(shares.shape[1])]
    by_region, by_niche = (pd.DataFrame(proportions).groupby(each).mean() for each in (regions, niches))

    spots = atlas.obs[["section", "barcode"]]
    region_sizes = pd.DataFrame({"region": by_region.index, "n_spots": np.bincount(regions)[by_region.index]})
    niche_sizes = pd.DataFrame({"niche": by_niche.index, "n_spots": np.bincount(niches)[1:], "stability": stability})
    tables = {
        "proportions": _beside(spots, proportions, types),
        "cells": _beside(spots, cells, types),
        "regions": spots.assign(region=regions),
        "region_composition": _beside(region_sizes, by_region, types),
        "niches": spots.assign(niche=niches),
        "niche_composition": _beside(niche_sizes, by_niche, types),
        "colocation": _beside(pd.DataFrame({"cell_type": types}), shares, groups),
        "colocation_cells": _beside(spots, group_cells, groups),
        "section_summary": summarise(atlas),
    }
    for name, table in tables.items():
        write_csv(table_files[name], table)
    _write_loupe(loupe, atlas, regions, niches, proportions)
    return {
        "regions": regions.tolist(),
        "region_composition": by_region.to_numpy().T.tolist(),
        "niches": niches.tolist(),
        "niche_composition": by_niche.to_numpy().T.tolist(),
        "niche_sizes": niche_sizes.to_dict("records"),
        "colocation": shares.tolist(),
    }


def _beside(keys: pd.DataFrame, values: np.ndarray | pd.DataFrame, names: list[str]) -> pd.DataFrame:
    taken = {*keys.columns}
    columns = [f"{name} (cell type)" if name in taken else name for name in names]
    parts = keys, pd.DataFrame(values).set_axis(columns, axis=1, copy=False)
    return pd.concat([part.reset_index(drop=True) for part in parts], axis=1)


def _write_loupe(
    folder: Path, atlas: AtlasFile, regions: np.ndarray, niches: np.ndarray, proportions: np.ndarray
) -> None:
    """Loupe Browser imports categories, not numbers."""
    shutil.rmtree(folder, ignore_errors=True)
    table = pd.DataFrame(
        {
            "Barcode": atlas.obs["barcode"].to_numpy(),
            "Region": pd.Categorical(regions).rename_categories("Region {}".format),
            "Commonest cell type": pd.Categorical.from_codes(proportions.argmax(axis=1), atlas.cell_types),
            "Niche": pd.Categorical(niches).rename_categories("Niche {}".format),
        }
    )
    for rows, name in zip(atlas.sections.values(), loupe_names(atlas.sections), strict=True):
        write_csv(folder / name, table.iloc[rows])


def loupe_names(sections: Iterable[str]) -> list[str]:
    """The section's own name, where that is safe and unambiguous on every file system."""
    sections = list(sections)
    uses = Counter(name.lower() for name in sections)
    return [
        f"{name if _PLAIN_NAME.fullmatch(name) and uses[name.lower()] == 1 else safe_name(name)}.csv"
        for name in sections
    ]

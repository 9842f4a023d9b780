"""The tables of results/tables/, each with its name. They are made one at a time, as a spot's are large."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from spotatlas.analysis import by_distance
from spotatlas.analysis.composition import summarise
from spotatlas.analysis.contrasts import KEYS
from spotatlas.analysis.findings import Findings
from spotatlas.analysis.linear_fits import FOR_POWER
from spotatlas.analysis.patterns import Patterns
from spotatlas.analysis.spots import Spots
from spotatlas.atlas.reader import AtlasFile


def of_tests(found: Findings, types: list[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    keys, untested, distances = [*KEYS, "gene"], found.genes.untested, found.distances
    yield "comparisons", found.comparisons
    yield "comparisons_within", found.comparisons_within
    yield "by_annotation", found.by_annotation
    yield "label_comparisons", found.label_comparisons.table
    yield "by_distance", distances.table if distances else pd.DataFrame(columns=by_distance.COLUMNS)
    yield "distance_trends", distances.trends if distances else pd.DataFrame(columns=by_distance.TREND_COLUMNS)
    yield "differential_expression", found.genes.tested.drop(columns=FOR_POWER)
    yield "genes_not_tested", _beside(untested[keys], untested.drop(columns=keys), types)
    yield "neighbours", found.neighbours.by_section()
    yield "neighbour_summary", found.neighbour_summary.drop(columns=FOR_POWER)
    yield "neighbour_comparisons", found.neighbour_comparisons.drop(columns=FOR_POWER)


def of_spots(
    atlas: AtlasFile, spots: Spots, patterns: Patterns, groups: Mapping[str, np.ndarray]
) -> Iterator[tuple[str, pd.DataFrame]]:
    """The tables that only describe."""
    keys, types = atlas.obs[["section", "barcode"]], atlas.cell_types
    yield "proportions", _beside(keys, spots.proportions, types)
    yield "cells", _beside(keys, spots.cells, types)
    yield "section_summary", summarise(atlas)
    sums = {
        f"{name}{ending}": groups[key][:, number]
        for number, name in enumerate(spots.populations.groups)
        for ending, key in (("", "group_proportions"), (" low", "group_low"), (" high", "group_high"))
    }
    yield "group_proportions", _beside(keys if sums else keys[:0], pd.DataFrame(sums), list(sums))

    yield "regions", keys.assign(region=patterns.regions)
    sizes = pd.DataFrame({"region": patterns.by_region.index, "n_spots": np.bincount(patterns.regions)[1:]})
    yield "region_composition", _beside(sizes, patterns.by_region, types)
    yield "niches", keys.assign(niche=patterns.niches.of_spots)
    yield "niche_composition", _beside(patterns.niche_sizes, patterns.by_niche, types)
    factors = [f"group_{number + 1}" for number in range(patterns.colocation.shape[1])]
    yield "colocation", _beside(pd.DataFrame({"cell_type": types}), patterns.colocation, factors)
    yield "colocation_cells", _beside(keys, patterns.colocated_cells, factors)


def _beside(keys: pd.DataFrame, values: np.ndarray | pd.DataFrame, names: list[str]) -> pd.DataFrame:
    taken = {*keys.columns}
    columns = [f"{name} (cell type)" if name in taken else name for name in names]
    parts = keys, pd.DataFrame(values).set_axis(columns, axis=1, copy=False)
    return pd.concat([part.reset_index(drop=True) for part in parts], axis=1)

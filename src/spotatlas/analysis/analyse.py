"""The stage that analyses a finished atlas."""

from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.analysis import tables
from spotatlas.analysis.annotation import cluster_label, clustering_named, own_labels
from spotatlas.analysis.answers import patterns_for_report, statistics_for_report
from spotatlas.analysis.composition import describe_sections
from spotatlas.analysis.design import read_design
from spotatlas.analysis.findings import run_statistics
from spotatlas.analysis.group_intervals import group_maps
from spotatlas.analysis.loupe import write_loupe
from spotatlas.analysis.patterns import Patterns
from spotatlas.analysis.spatial.distance import section_scales
from spotatlas.analysis.spots import Spots
from spotatlas.atlas.reader import AtlasFile
from spotatlas.config import Analysis
from spotatlas.core.files import atomic, write_csv, write_json
from spotatlas.core.stage import stage
from spotatlas.plan.selection import Selection
from spotatlas.store.sections import SectionStore

TABLES = (
    *("proportions", "cells", "group_proportions", "regions", "region_composition", "colocation", "colocation_cells"),
    *("section_summary", "comparisons", "comparisons_within", "by_annotation", "label_comparisons", "by_distance"),
    *("differential_expression", "genes_not_tested", "neighbours", "neighbour_summary", "neighbour_comparisons"),
    *("distance_trends", "niches", "niche_composition"),
)


@stage
def analyse(
    *,
    atlas: Path,
    sections: Path,
    selection: Path,
    loupe: Path,
    answers: Path,
    spot_answers: Path,
    analysis: Analysis,
    seed: int,
    pitch_um: float | None,
    **table_files: Path,
) -> None:
    """`answers` is for the report, which takes its names unaltered from there, and `spot_answers` for its maps."""
    merged, store = AtlasFile(atlas), SectionStore(sections)
    spots = Spots.read(merged, store, Selection.load(selection), analysis.groups)
    patterns, groups = Patterns.find(spots, analysis, seed), group_maps(merged, spots, analysis.presence_share)
    maps = {"regions": patterns.regions, "niches": patterns.niches.of_spots, **groups}

    labels = own_labels(analysis.within, merged.obs)
    if clustering := labels is None and clustering_named(analysis.within):
        numbers = pd.Series(maps[clustering])
        labels = numbers.map({number: cluster_label(clustering, number) for number in numbers.unique()})
    found = run_statistics(
        spots,
        read_design(analysis, describe_sections(merged)),
        answers.parent,
        labels,
        are_clusters=bool(clustering),
        scales=section_scales(store, pitch_um) if analysis.distance_to else None,
    )
    if found.distances:
        maps["distance_um"] = found.distances.of_spots.astype(np.float32)

    for made in (tables.of_tests(found, merged.cell_types), tables.of_spots(merged, spots, patterns, groups)):
        for name, table in made:
            write_csv(table_files[name], table)
    write_loupe(loupe, merged, spots.proportions, patterns)
    with atomic(spot_answers) as partial:
        np.savez(partial, allow_pickle=False, **maps)
    write_json(answers, statistics_for_report(found, spots.populations) | patterns_for_report(patterns), indent=None)

"""Every test of a study."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.analysis.areas import Areas
from spotatlas.analysis.by_distance import Distances, by_distance
from spotatlas.analysis.compare import compare, compare_within
from spotatlas.analysis.contrasts import Contrast
from spotatlas.analysis.design import StudyDesign
from spotatlas.analysis.expression.differential import GeneResults, differential_expression, without_zero_genes
from spotatlas.analysis.label_comparisons import LabelComparisons, compare_labels
from spotatlas.analysis.label_markers import describe_labels
from spotatlas.analysis.limits import LEAST_SPOTS
from spotatlas.analysis.spatial.neighbours import PAIR, Neighbours
from spotatlas.analysis.spots import Spots
from spotatlas.analysis.thinning import confirmed

_CIRCULAR = "Not tested: regions and niches are clustered on these very shares."


@dataclass(frozen=True)
class Findings:
    design: StudyDesign
    comparisons: pd.DataFrame
    by_annotation: pd.DataFrame
    label_comparisons: LabelComparisons
    comparisons_within: pd.DataFrame
    distances: Distances | None
    genes: GeneResults
    neighbours: Neighbours
    neighbour_summary: pd.DataFrame
    neighbour_comparisons: pd.DataFrame


def run_statistics(
    spots: Spots,
    design: StudyDesign,
    scratch: Path,
    labels: pd.Series | None = None,
    *,
    are_clusters: bool = False,
    scales: Mapping[str, float] | None = None,
) -> Findings:
    """Run all tests that the design asks for.

    Parameters
    ----------
    spots, design
        The study.
    scratch
        A folder for a temporary file.
    labels, are_clusters
        Each spot's label of `analysis.within`, and whether those are our own regions or niches.
    scales
        The micrometres in a unit of each section's coordinates, if `analysis.distance_to` is set.
    """
    withheld, rate = _CIRCULAR if are_clusters else None, design.settings.false_discovery_rate
    depth = Areas(spots).table.set_index("section")["depth"]
    genes = differential_expression(spots, design.testable, depth, rate, scratch)
    spots = without_zero_genes(spots, design.testable, genes)
    parts = np.full(len(spots.depth), np.nan) if labels is None else labels.to_numpy()
    labelled = Areas(spots, parts, least_spots=LEAST_SPOTS)
    types = list(spots.populations.types)
    places = {name: spots.coordinates[rows] for name, rows in spots.sections.items()}
    cells = {name: spots.cells[rows] for name, rows in spots.sections.items()}
    neighbours = Neighbours.measure(cells, places, types, spots.self_test)

    def thinned_neighbours(contrast: Contrast, fractions: pd.Series) -> pd.DataFrame:
        thinned = {name: spots.thinner.signal(name, fraction)[:, : len(types)] for name, fraction in fractions.items()}
        return Neighbours.measure(thinned, places, types, spots.self_test).between([contrast])

    return Findings(
        design,
        compare(Areas(spots), design),
        describe_labels(spots, labels),
        compare_labels(labelled, design, withheld),
        compare_within(labelled, design, withheld),
        None if scales is None else by_distance(spots, labels, design, scales, withheld),
        genes,
        neighbours,
        # Sections that may share a donor must not add up as evidence.
        neighbours.over_donors(design.individuals * bool(design.settings.donor)),
        confirmed(neighbours.between(design.testable), design.testable, depth, rate, thinned_neighbours, PAIR),
    )

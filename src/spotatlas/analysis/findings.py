"""Every statistic of a finished atlas."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from spotatlas.analysis import annotation
from spotatlas.analysis.compare import compare, compare_within
from spotatlas.analysis.composition import describe_sections, section_means
from spotatlas.analysis.design import StudyDesign, read_design
from spotatlas.analysis.expression.differential import GeneResults, differential_expression
from spotatlas.analysis.spatial.neighbours import Neighbours
from spotatlas.atlas.reader import AtlasFile
from spotatlas.config import Analysis
from spotatlas.store.sections import SectionStore


@dataclass(frozen=True)
class Findings:
    design: StudyDesign
    comparisons: pd.DataFrame
    by_annotation: pd.DataFrame
    comparisons_within: pd.DataFrame
    genes: GeneResults
    neighbours: Neighbours
    neighbour_summary: pd.DataFrame
    neighbour_comparisons: pd.DataFrame


def run_statistics(atlas: AtlasFile, store: SectionStore, analysis: Analysis, scratch: Path) -> Findings:
    design = read_design(analysis, describe_sections(atlas))
    neighbours = Neighbours.measure(atlas.values("cells"), atlas.coordinates, atlas.sections, atlas.cell_types)
    return Findings(
        design,
        compare(section_means(atlas, "proportions"), design),
        *_by_label(atlas, design),
        differential_expression(atlas, store, design.testable, scratch),
        neighbours,
        neighbours.over_donors(design.individuals),
        neighbours.between(design.testable),
    )


def _by_label(atlas: AtlasFile, design: StudyDesign) -> tuple[pd.DataFrame, pd.DataFrame]:
    if not design.settings.within:
        return pd.DataFrame(columns=annotation.COLUMNS), compare_within({}, design)
    column = annotation.label_column(design.settings.within, atlas.obs, atlas.obs["section"])
    shares = pd.DataFrame(atlas.values("proportions"), columns=atlas.cell_types, dtype=float)
    spots = shares, annotation.spot_labels(column), atlas.obs["section"]
    return annotation.describe_labels(*spots), compare_within(annotation.label_means(*spots), design)

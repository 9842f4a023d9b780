"""The stage that analyses a finished atlas."""

from spotatlas.analysis.exports import analyse

__all__ = ["TABLES", "analyse"]
TABLES = (
    *("proportions", "cells", "regions", "region_composition", "colocation", "colocation_cells"),
    *("section_summary", "comparisons", "comparisons_within", "by_annotation", "differential_expression"),
    *("genes_not_tested", "neighbours", "neighbour_summary", "neighbour_comparisons", "niches", "niche_composition"),
)

"""What a user may import. docs/python.md describes it."""

from spotatlas.api.deconvolution import deconvolve
from spotatlas.api.expression import expression_by_type
from spotatlas.api.results import read_atlas, read_section
from spotatlas.api.section_grid import plot_sections
from spotatlas.api.spatial_data import to_spatialdata

__all__ = ["deconvolve", "expression_by_type", "plot_sections", "read_atlas", "read_section", "to_spatialdata"]

"""What a user may import. docs/python.md describes it."""

from spotatlas.api.deconvolution import deconvolve
from spotatlas.api.results import expression_by_type, read_section
from spotatlas.api.section_grid import plot_sections
from spotatlas.api.spatial_data import to_spatialdata

__all__ = ["deconvolve", "expression_by_type", "plot_sections", "read_section", "to_spatialdata"]

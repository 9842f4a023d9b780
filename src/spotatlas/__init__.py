"""Map cell types onto an atlas of spatial transcriptomics sections."""

from importlib import import_module
from typing import Any

# Loaded on first use: every job imports this package, and the kernels must import without pandas.
_HOMES = {
    "UserError": "spotatlas.core.errors",
    "SNAKEFILE": "spotatlas.cli.scaffold",
    "deconvolve": "spotatlas.api.deconvolution",
    "plot_sections": "spotatlas.api.section_grid",
    "to_spatialdata": "spotatlas.api.spatial_data",
    "read_atlas": "spotatlas.api.results",
    "read_section": "spotatlas.api.results",
    "expression_by_type": "spotatlas.api.expression",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'spotatlas' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    """So that a notebook completes the names."""
    return [*globals(), *_HOMES]

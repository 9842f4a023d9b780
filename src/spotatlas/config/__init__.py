"""One typed model of config.yaml gives its defaults, its validation and its schema."""

from spotatlas.config.analysis import Analysis, Report
from spotatlas.config.cluster import Cluster
from spotatlas.config.fitting import Chunking, Mapping, MappingModel, Nuclei, Pilot
from spotatlas.config.input_files import Genes, Reference, SpotFiles, Spots
from spotatlas.config.settings import Output, Settings, parse_settings

__all__ = [
    "Analysis",
    "Chunking",
    "Cluster",
    "Genes",
    "Mapping",
    "MappingModel",
    "Nuclei",
    "Output",
    "Pilot",
    "Reference",
    "Report",
    "Settings",
    "SpotFiles",
    "Spots",
    "parse_settings",
]

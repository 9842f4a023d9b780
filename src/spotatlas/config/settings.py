"""The whole of config.yaml."""

from collections import abc
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from spotatlas.config.analysis import Analysis, Report
from spotatlas.config.base import Count, Group
from spotatlas.config.cluster import Cluster
from spotatlas.config.extension import edits, filled_in, fixed_settings
from spotatlas.config.fitting import Chunking, Mapping, Nuclei
from spotatlas.config.input_files import Genes, Reference, Spots
from spotatlas.core.errors import UserError


class Output(Group):
    counts: bool = False
    """Also store the counts in atlas.h5ad. For 200 sections they pass 20 GB."""


class Settings(Group):
    samples: str = "config/samples.tsv"
    """The sample sheet, one .h5ad, .rds or .zarr that holds every section, or the folder of `spaceranger aggr`."""
    section_key: str = "section"
    """If `samples` is one file for all sections: its column that names the section."""
    section_table: str | None = None
    """A table of further columns, such as clinical ones, with a row for each `section`. Editing it trains nothing."""
    reference: Reference
    genes: Genes = Genes()
    spots: Spots = Spots()
    mapping: Mapping
    nuclei: Nuclei = Nuclei()
    chunking: Chunking = Chunking()
    cluster: Cluster = Cluster()
    analysis: Analysis = Analysis()
    report: Report = Report()
    output: Output = Output()
    seed: Count = Field(default=0, ge=0, lt=2**32)
    """Seeds the split into chunks and every fit."""

    @model_validator(mode="after")
    def _has_cell_numbers(self) -> Self:
        if not (self.mapping.cells_per_spot or self.nuclei.from_image):
            raise ValueError(
                "mapping.cells_per_spot is not set. Give the mean number of nuclei in a spot, or set nuclei.from_image "
                "to true to have them counted in the H&E image."
            )
        return self

    @model_validator(mode="after")
    def _engine_can_do_it(self) -> Self:
        fused_only = {
            "mapping.gpus above 1": self.mapping.gpus > 1,
            "mapping.extend": self.mapping.extend,
            "nuclei": self.nuclei.sources,
        }
        if self.mapping.engine != "fused" and (asked := [name for name, value in fused_only.items() if value]):
            raise ValueError(
                f"mapping.engine is cell2location, whose own training loop cannot use {' or '.join(asked)}. Set "
                "mapping.engine to fused."
            )
        return self

    @property
    def requested_gpus(self) -> int:
        """For each training job."""
        asked = self.cluster.request_gpu
        return self.mapping.gpus if (self.mapping.device != "cpu" if asked == "auto" else asked) else 0

    @property
    def device_on_cluster(self) -> Literal["cpu", "cuda"]:
        return "cuda" if self.requested_gpus and self.mapping.device != "cpu" else "cpu"

    @property
    def uses_cells(self) -> bool:
        """Whether the signatures come from the single-cell reference."""
        return not (self.mapping.extend or self.reference.signatures)

    @property
    def files(self) -> dict[str, str]:
        """The path of each key that names a file or folder, if it is set."""
        paths = {
            "samples": self.samples,
            "section_table": self.section_table,
            "spots.exclude": self.spots.exclude,
            "reference.path": self.reference.path,
            "reference.metadata": self.reference.metadata,
            "reference.signatures": self.reference.signatures,
            "mapping.extend": self.mapping.extend,
            "nuclei.path": self.nuclei.path,
        }
        return {key: path for key, path in paths.items() if path}


def parse_settings(config: abc.Mapping[str, Any], *, source: str = "config/config.yaml") -> Settings:
    """Validate a config and fill in its defaults."""
    fixed = fixed_settings(config)
    try:
        settings = Settings.model_validate({"reference": None, "mapping": None, **filled_in(config, fixed)})
    except ValidationError as invalid:
        raise UserError(*(f"{source}: {_explain(error)}" for error in invalid.errors())) from None
    if problems := edits(settings.model_dump(), fixed):
        raise UserError(*(f"{source}: {problem}" for problem in problems))
    return settings


def _explain(error: ErrorDetails) -> str:
    key = ".".join(str(part) for part in error["loc"] if part != "bool" and "[" not in str(part))
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}" if key else str(error["ctx"]["error"])
    if error["type"] == "model_type":
        return f"{key} is {error['input']!r}, but it is a heading. Put its keys on indented lines below it."
    return f"{key} is {error['input']!r}. {error['msg'].replace('Input', 'It')}."

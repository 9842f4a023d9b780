"""Settings for the model, and for where and in how many pieces it is fitted."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from spotatlas.config.base import ANY_CASE, Count, Group, Names, Number

STOCK_STEPS = 30_000


class AssayPriors(Group):
    cells_per_spot: Number | None = Field(default=None, gt=0)
    """Replaces `mapping.cells_per_spot` for this assay."""
    detection_alpha: Number | None = Field(default=None, gt=0)
    """Replaces `mapping.detection_alpha` for this assay."""


class Pilot(Group):
    spots: Count = Field(default=2000, ge=50)
    """How many spots of each assay `snakemake pilot` fits."""
    stock: bool = False
    """Also fit them with cell2location's own training loop, for 30,000 steps unless `mapping.max_steps` is set."""


class MappingModel(Group):
    """The keys of `mapping` that the plan is made from."""

    cells_per_spot: Number | None = Field(default=None, gt=0)
    """The mean number of cells in a spot: count nuclei in 10 to 20 spots of the histology image. It is needed unless
    `nuclei.from_image` counts them for you."""
    detection_alpha: Number = Field(default=20, gt=0)
    """How even RNA detection is within a section: 20 allows much technical variation, 200 little."""
    priors: Annotated[Literal["cell2location", "tuned"], ANY_CASE] = "tuned"
    """`tuned`: our own model, which does best on real tissue with known cells, finds cells that the reference lacks,
    and is the fastest. `cell2location`: that package's own model, which `engine: cell2location` also selects."""
    assays: dict[str, AssayPriors] = Field(default={})
    """Other priors for some of the sample sheet's assays, as in `{HD: {cells_per_spot: 1.5}}`."""
    engine: Annotated[Literal["fused", "cell2location"], ANY_CASE] = "fused"
    """What fits cell2location's priors. `fused`: our fast code. `cell2location`: that package's own training loop,
    which takes hours. The tuned priors use neither."""
    max_steps: Count | None = Field(default=None, ge=1)
    """Stop a fit after this many steps, as for a quick trial. null: it takes those that it needs, which are at most 24
    under the tuned priors, at most 2,400 with `fused`, and 30,000 with `engine: cell2location`."""
    gpus: Count = Field(default=1, ge=1, le=16)
    """GPUs of one node for each training job. Above 1, they make one joint fit and their memory adds up."""
    extend: str | None = None
    """A copy of a finished run's atlas.h5ad. Its sections keep their numbers, and only the others are fitted."""

    @model_validator(mode="before")
    @classmethod
    def _priors_follow_the_engine(cls, given: Any) -> Any:
        if not isinstance(given, dict) or str(given.get("engine")).strip().lower() != "cell2location":
            return given
        if str(given.get("priors")).strip().lower() == "tuned":
            raise ValueError(
                "The engine 'cell2location' can fit only that package's own model. Set priors to cell2location, or "
                "delete engine."
            )
        return {"priors": "cell2location"} | given

    @property
    def solver(self) -> str:
        """The tuned priors have an engine of their own."""
        return "direct" if self.priors == "tuned" else self.engine

    def of_assay(self, assay: str) -> tuple[float | None, float]:
        """`cells_per_spot` and `detection_alpha` for one assay."""
        own = self.assays.get(assay, AssayPriors())
        return own.cells_per_spot or self.cells_per_spot, own.detection_alpha or self.detection_alpha


class Mapping(MappingModel):
    device: Annotated[Literal["auto", "cpu", "cuda"], ANY_CASE] = "auto"
    """`auto` takes a GPU if there is one. A job that was given a GPU and cannot use it fails."""
    pilot: Pilot = Pilot()


class Nuclei(Group):
    from_image: bool = False
    """Count the nuclei of each spot in its section's H&E image: the sheet's `image_path`, or else Space Ranger's hires
    image."""
    path: str | None = None
    """A table of counted nuclei, with the columns `section`, `barcode` and `count`, for some or all spots."""
    column: str | None = None
    """Instead of `path`: the sections' obs column that holds the counts."""
    error: Number = Field(default=0.2, gt=0)
    """How far to trust a count: its relative error. With 0.1 a spot's cells follow it closely, and with 1 barely."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if len(self.sources) > 1:
            raise ValueError(f"Both '{self.sources[0]}' and '{self.sources[1]}' are set. Keep one.")
        return self

    @property
    def sources(self) -> list[str]:
        """The keys that are set, of those that give counts."""
        return [key for key in ("from_image", "path", "column") if getattr(self, key)]


class Chunking(Group):
    memory_gb: Number | None = Field(default=None, gt=0)
    """GiB of one GPU, or of the host when training on a CPU. null: detected once and kept; under Slurm, needed
    only if the atlas does not fit in 10 GiB."""
    max_spots: Count | None = Field(default=None, ge=1)
    """The most spots in a chunk. null: as many as fit in memory."""
    stratify_by: Names = Field(default=[])
    """obs columns to balance over the chunks, besides the section."""
    globals: Annotated[Literal["shared", "independent"], ANY_CASE] = "shared"
    """`shared`: all chunks use the same parameters for the genes and sections, so that their spots can be compared.
    `independent`: every chunk learns its own, as it always does with cell2location's own training loop."""

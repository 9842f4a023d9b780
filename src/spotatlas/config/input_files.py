"""Settings for reading the reference and the sections."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from spotatlas.config.base import ANY_CASE, Count, Group, Names, Number


def _old_to_new(names: Any) -> Any:
    if names is None:
        return {}
    if not isinstance(names, dict):
        raise ValueError("Write each type on an indented line of its own, as `old name: new name`.")
    for old, new in names.items():
        if isinstance(old, bool) or isinstance(new, bool):
            raise ValueError("YAML reads a name such as NO or ON as true or false. Put it in quotes.")
        if not isinstance(new, str | int | float) or not str(new).strip():
            raise ValueError(
                f"'{old}' needs one new name, as in `old name: new name`. To merge types, give each the same new name. "
                "To leave one out, list it in exclude_types."
            )
    return names


class Reference(Group):
    heading: ClassVar[str] = "reference"

    path: str | None = None
    """The single-cell reference, with raw counts: an .h5ad file, a .zarr store, an .rds file (Seurat or
    SingleCellExperiment), or Cell Ranger's .h5 file or folder."""
    metadata: str | None = None
    """A table of the cells' labels, by barcode. Cell Ranger's files need one."""
    label: str = "cell_type"
    """Its obs column of cell types."""
    batch: str | None = None
    """Its obs column that names the 10x reaction. Donor and chemistry go in `covariates`."""
    covariates: Names = Field(default=[])
    """Categorical obs columns whose effect on each gene is regressed out."""
    layer: str | None = None
    """Where the counts are: `X`, `raw` or a layer's name, or an assay of an .rds file. null: the one slot that
    holds counts, or the usual assay."""
    round_counts: bool = False
    """Round fractional counts, as left by ambient RNA correction or destriping, instead of refusing them."""
    rename_types: Annotated[dict[str, str], BeforeValidator(_old_to_new)] = Field(default={})
    """Old names of cell types, each with its new name. Types that get the same name are merged."""
    exclude_types: Names = Field(default=[])
    """Cell types to leave out, by their old or new names."""
    min_cells: Count = Field(default=5, ge=1)
    """Types with fewer cells are left out, and listed."""
    method: Annotated[Literal["regression", "cell2location", "means"], ANY_CASE] = "regression"
    """How each type's expression is estimated. `regression`: allowing for `batch` and `covariates`. `cell2location`:
    the same by that package's own training loop, which is slow. `means`: as the plain mean of its cells."""
    signatures: str | None = None
    """A table with genes in rows and cell types in columns. If set, it is used instead of `path`, unfiltered."""

    @model_validator(mode="after")
    def _needs_a_source(self) -> Self:
        if not (self.path or self.signatures):
            raise ValueError("Set 'path' to a single-cell reference, or 'signatures' to a table of signatures.")
        return self


class Genes(Group):
    exclude: Names = Field(default=[])
    """Genes to leave out, by symbol, by Ensembl ID, or by a pattern such as `"IG[HKL]*"`."""
    drop_mitochondrial: bool = True
    """Leave out mitochondrial genes, whose share differs between technologies."""
    drop_unmeasured: bool = True
    """Leave out genes that a section or a part of the reference seems not to have measured, and holds as zeros."""
    cell_count_cutoff: Count = Field(default=5, ge=0)
    """The gene filter, as in cell2location: a rare gene is kept only if more reference cells than this have it."""
    nonz_mean_cutoff: Number = Field(default=1.12, ge=0)
    """A rare gene must also have a mean count above this, in the cells that have it."""
    cell_percentage_cutoff2: Number = Field(default=0.03, ge=0, le=1)
    """A gene is rare if at most this share of the reference's cells have it. The tuned priors also leave out genes
    with very few counts in every type, and always keep the sections' 2,000 commonest."""


class SpotFiles(Group):
    """The keys of `spots` that say how the sections are read."""

    heading: ClassVar[str] = "spots"

    layer: str | None = None
    """Where an AnnData section keeps its counts (`X`, `raw` or a layer's name), or the assay of an .rds file. null:
    the one slot that holds counts, or the usual assay."""
    round_counts: bool = False
    """Round fractional counts, as left by ambient RNA correction or destriping, instead of refusing them."""
    exclude: str | None = None
    """A table of spots to leave out, with the columns `section` and `barcode`."""
    exclude_sections: Names = Field(default=[])
    """Sections to leave out."""
    segmented: bool = False
    """Read the segmented cells of Visium HD runs, in place of their bins."""
    hd_bin_um: Count | None = Field(default=None, ge=1)
    """The bin size to read from Visium HD runs, in micrometres. null: the only one that the run has."""


class Spots(SpotFiles):
    min_counts: Count = Field(default=1, ge=1)
    """Spots with fewer counts over the shared genes are dropped, and listed."""
    pitch_um: Number | None = Field(default=None, gt=0)
    """The distance between neighbouring spots in micrometres, for sections whose files give no scale."""

"""Settings for what is worked out from the finished atlas, and shown of it. Changing them never trains again."""

from pydantic import Field

from spotatlas.config.base import Count, Group, Names, Number


class Analysis(Group):
    compare: Names = Field(default=[])
    """The sample sheet's columns whose values are compared. A column of numbers that is named here, such as age or
    dose, is tested for a trend. Empty: no conditions are compared."""
    controls: Names = Field(default=[])
    """The values that the others are compared with, as in `[healthy, untreated]`. In a column that has none of them,
    the first section's value is the control."""
    donor: str | None = None
    """The column that names the person or animal, whose sections then count as one replicate. `section` declares that
    each section is a replicate. null: shares are given, but nothing is tested."""
    paired: bool | None = None
    """true: a donor appears under several conditions, and is compared with itself. false: none does, so mouse 1 of one
    genotype is not mouse 1 of another. null: nothing is tested where a donor's name is under both conditions."""
    covariates: Names = Field(default=[])
    """The sample sheet's columns to adjust for, as in `[sex, age]`. They may hold categories or numbers."""
    within: str | None = None
    """An obs column of spot labels, such as a pathologist's, or else `regions` or `niches`. The labels are compared
    with each other, and the conditions within each label."""
    groups: dict[str, Names] = Field(default={})
    """A name for each list of cell types, as in `{B lineage: [B cells, Plasmablasts]}`. Their sum gets its own share,
    interval, map and tests."""
    distance_to: str | None = None
    """A label of `within`, a cell type or a group. Composition is then given by the distance from that area's edge."""
    false_discovery_rate: Number = Field(default=0.05, gt=0, lt=1)
    """A difference is reported as found if its corrected p-value is below this."""
    presence_share: Number = Field(default=0.05, gt=0, lt=1)
    """A type counts as present in a spot where it holds at least this share of the cells."""
    region_resolution: Number = Field(default=0.5, gt=0)
    """The resolution of the Leiden clustering into regions. Higher gives more and smaller regions."""
    colocation_factors: Count | None = Field(default=None, ge=1)
    """The number of groups of co-located types. null: a third of the number of types, from 2 to 12."""
    niches: Count | None = Field(default=None, ge=2, le=50)
    """The number of niches, which are kinds of neighbourhood. null: the largest number from 2 to 8 that is stable."""


class Report(Group):
    columns: Names = Field(default=[], max_length=50)
    """Columns of the sample sheet, of `section_table` or of obs that the report may show, beside those named under
    `analysis`. It shows no others, as it is made to be forwarded. A column that varies within sections gets a map."""
    genes: Names = Field(default=[], max_length=50)
    """Genes whose counts the report maps, by symbol or Ensembl ID. They need not be in the reference."""

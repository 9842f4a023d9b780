"""What report.html may show of the user's own data. Changing it only writes the page again."""

from pydantic import Field

from spotatlas.config.base import Group, Names


class Report(Group):
    columns: Names = Field(default=[], max_length=50)
    """Columns of the sample sheet, of `section_table` or of obs that the report may show, beside those named under
    `analysis`. It shows no others, as it is made to be forwarded. A column that varies within sections gets a map."""
    genes: Names = Field(default=[], max_length=50)
    """Genes whose counts the report maps, by symbol or Ensembl ID. They need not be in the reference."""

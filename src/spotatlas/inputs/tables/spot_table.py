"""Tables whose rows name spots."""

from pathlib import Path

import pandas as pd

from spotatlas.core.errors import UserError
from spotatlas.core.tables import read_table


def read_spot_table(path: str | Path, *columns: str) -> pd.DataFrame:
    """A table whose rows name spots, by `section` and `barcode`."""
    table = read_table(path, required=["section", "barcode", *columns])
    if len(incomplete := table.index[table["section"].eq("") | table["barcode"].eq("")]):
        raise UserError(
            f"{path}, line {incomplete[0]}: the section or the barcode is empty. Sections share barcodes, so "
            "give both in every row."
        )
    return table

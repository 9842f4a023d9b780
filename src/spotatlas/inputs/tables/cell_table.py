"""The table of the reference's labels, by barcode."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from spotatlas.core.errors import UserError
from spotatlas.core.messages import counted, listing
from spotatlas.core.tables import read_table

_ROW_NAMES = "row names"
_ROWS_TRIED = 2_000
_FEWEST_SHARED = 0.1
# From the strictest: R turns -1 into .1, some readers drop it, and merging adds a sample's name or number.
_SPELLINGS: list[Callable[[pd.Series], pd.Series]] = [
    lambda names: names,
    lambda names: names.str.replace(r"\W", ".", regex=True).str.replace(r"^X(?=\d)|\.1$", "", regex=True),
    lambda names: names.str.extract(r"([ACGT]{12,})", expand=False).fillna(names),
]


def read_cell_table(
    path: str, barcodes: pd.Index, *, columns: list[str], counts: Path
) -> tuple[pd.DataFrame, list[str]]:
    """A row for each of the `barcodes`, empty if the table has none, and warnings. The label is the first column."""
    table = read_table(path, required=columns[:1], optional=columns[1:], row_names=_ROW_NAMES)
    if table.empty:
        raise UserError(f"{path} lists no cells. Add a row for each, below the header.")
    key, ours, theirs = _best_match(table.drop(columns=columns, errors="ignore"), barcodes.to_series())
    if not theirs.isin(ours).any():
        raise UserError(
            f"{path}: no column holds the barcodes of {counts}, which look like {listing(barcodes[:2])}. Its first row "
            f"is {listing(table.iloc[0])}. Add a column of those barcodes."
        )
    twice = theirs.duplicated(keep=False) & theirs.isin(ours)
    if twice.any() or ours.duplicated().any():
        line = theirs.index[twice][:1]
        where = f"{path}, line {line[0]}: the barcode '{table[key][line[0]]}'" if len(line) else f"{counts}: a barcode"
        raise UserError(
            f"{where} stands for several cells. Give each cell one row, with a barcode of its own, written as in the "
            f"counts: {listing(barcodes[:2])}."
        )
    known = theirs.isin(ours)
    # Any two 10x runs share a few barcodes.
    if known.sum() < _FEWEST_SHARED * min(len(theirs), len(ours)):
        raise UserError(
            f"{path}: only {known.sum():,} of its {len(theirs):,} barcodes are among the {len(ours):,} of {counts}, "
            "as happens by chance between two samples. Give the labels of this sample's cells."
        )
    unknown = (
        f"{path} lists {counted((~known).sum(), 'cell')} that {counts} does not have "
        f"({listing(table[key][~known], most=3)}). If you expected none, check that the two belong together."
    )
    rows = pd.Index(theirs[known]).get_indexer(ours)
    found = table[known].drop(columns=key).iloc[rows].set_axis(barcodes)
    found.loc[rows < 0] = ""
    return found, [] if known.all() else [unknown]


def _best_match(table: pd.DataFrame, barcodes: pd.Series) -> tuple[str, pd.Series, pd.Series]:
    """The column of barcodes, and the counts' and its barcodes in the strictest spelling that matches the most."""
    some = table.iloc[:: max(1, len(table) // _ROWS_TRIED)]
    best, most = ("", barcodes, pd.Series([], dtype=object)), 0
    for spelt in _SPELLINGS:
        ours = spelt(barcodes)
        known = set(ours)
        for key in some:
            found = len(known.intersection(spelt(some[key])))
            # A looser spelling must not take another sample's cell for one that the counts have.
            if found > 2 * most or (found > most and ours is best[1]):
                best, most = (key, ours, spelt(table[key])), found
        if most > len(some) / 2:
            break
    return best

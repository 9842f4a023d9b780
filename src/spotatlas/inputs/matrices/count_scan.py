"""Tell counts from values that were normalised, scaled or corrected."""

from collections.abc import Iterator

import numpy as np

from spotatlas.config.limits import MAX_COUNT
from spotatlas.inputs.matrices.tiles import Matrix, Tile

# Counts that went through a logarithm and back are whole only to within rounding error.
_WHOLE_WITHIN = 1e-3
# log2 of a million: no log-normalised value is larger.
LARGEST_LOGARITHM = 20
_FEWEST_ROWS_JOINED = 5


def are_counts(values: np.ndarray) -> np.ndarray:
    values = values.astype(np.float64)
    with np.errstate(invalid="ignore"):
        return (np.abs(values - np.rint(values)) <= _WHOLE_WITHIN) & (values >= 0) & (values <= MAX_COUNT)


def describe(wrong: np.ndarray) -> str:
    """What values that are not counts are, to follow 'holds'."""
    if not np.isfinite(wrong).all():
        return "missing or infinite values (NaN or inf)"
    if wrong.min() < 0:
        return f"negative values (e.g. {wrong.min():.3g}) that look normalised and scaled"
    if wrong.max() > MAX_COUNT:
        return f"values too large to be counts (e.g. {wrong.max():.3g})"
    return f"fractional values (e.g. {wrong[0]:.6g}) that look normalised"


def cure(settings: str, *, offer_rounding: bool) -> str:
    """What to do about values that are not counts. `settings` is the heading in config.yaml."""
    rounding = f" If they are counts corrected for ambient RNA, set {settings}.round_counts: true."
    return f"The model needs raw counts: save the file again with them.{rounding if offer_rounding else ''}"


class CountScan:
    """One pass over a matrix that yields it as integers and remembers the rows that were not counts."""

    def __init__(self, matrix: Matrix, *, settings: str, round_counts: bool) -> None:
        self._matrix = matrix
        self._settings = settings
        self._round_counts = round_counts
        n_rows = matrix.shape[0]
        self._impossible = np.zeros(n_rows)  # an example from each row, or 0
        self._fractional = np.zeros(n_rows)
        self._largest = np.zeros(n_rows)
        self._totals = np.zeros(n_rows)
        self._blanks_by_row = np.zeros(n_rows, dtype=np.int64)
        self._blanks_by_gene = np.zeros(matrix.shape[1], dtype=np.int64)

    def tiles(self) -> Iterator[Tile]:
        """The tiles as int32, with sorted indices and no duplicates or explicit zeros."""
        for tile in self._matrix.tiles():
            values = tile.values
            values.sum_duplicates()
            if values.dtype.kind == "f" and (blank := np.isnan(values.data)).any():
                self._blanks_by_row[tile.rows] += np.diff(np.append(0, blank.cumsum())[values.indptr])
                self._blanks_by_gene += np.bincount(values.indices[blank], minlength=values.shape[1])
                values.data[blank] = 0
            if self._round_counts:
                self._totals[tile.rows] += values @ np.ones(values.shape[1])
                self._largest[tile.rows] = np.fmax(self._largest[tile.rows], values.max(axis=1).toarray().ravel())
            with np.errstate(invalid="ignore"):
                whole = values.data.astype(np.int32, copy=False)
            smallest = whole.min(initial=1)
            changed = whole is not values.data and (whole != values.data).any()
            if changed or smallest < 0 or whole.max(initial=0) > MAX_COUNT:
                whole, smallest = self._note_and_round(tile), 0
            values.data = whole
            if smallest == 0:
                values.eliminate_zeros()
            yield tile

    def _note_and_round(self, tile: Tile) -> np.ndarray:
        data = tile.values.data
        rows = tile.first_row + np.repeat(np.arange(tile.values.shape[0]), np.diff(tile.values.indptr))
        possible = (data >= 0) & (data <= MAX_COUNT)
        fractional = possible & ~are_counts(data)
        self._impossible[rows[~possible]] = data[~possible]
        self._fractional[rows[fractional]] = data[fractional]
        return np.rint(np.where(possible, data, 0)).astype(np.int32)

    def fault(self, rows: np.ndarray) -> str | None:
        """After the pass: what these rows hold instead of counts, or None if they can be used."""
        if self._blanks_by_row[rows].any() and not self.blank_genes().any():
            return describe(np.array([np.nan]))
        impossible = self._impossible[rows]
        if (impossible != 0).any():
            return describe(impossible[impossible != 0])
        fractional = rows[self._fractional[rows] != 0]
        if not len(fractional):
            return None
        found = describe(self._fractional[fractional])
        if not self._round_counts:
            return found
        if self._largest[fractional].max() < LARGEST_LOGARITHM:
            return f"{found}: all are below {LARGEST_LOGARITHM}, as logarithms are"
        totals = self._totals[fractional]
        if len(totals) > 1 and totals.std() < 1e-3 * totals.mean():
            return f"{found}: every row sums to {totals.mean():,.0f}"
        return None

    def blank_genes(self) -> np.ndarray:
        """After the pass: the genes that are NaN in many rows, as an outer join of dense matrices leaves them."""
        blank = self._blanks_by_gene > 0
        return blank & (not blank.all() and (self._blanks_by_gene[blank] >= _FEWEST_ROWS_JOINED).all())

    def cure(self, rows: np.ndarray) -> str:
        is_hopeless = self._impossible[rows].any() or not self._fractional[rows].any()
        return cure(self._settings, offer_rounding=not self._round_counts and not is_hopeless)

    def rounded(self, rows: np.ndarray) -> bool:
        return bool(self._fractional[rows].any())

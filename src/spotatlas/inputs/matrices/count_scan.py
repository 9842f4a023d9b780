"""Tell counts from values that were normalised, scaled or corrected."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from spotatlas.config import Reference, SpotFiles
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


def cure(settings: Reference | SpotFiles, *, offer_rounding: bool) -> str:
    """What to do about values that are not counts."""
    rounding = f" If they are counts corrected for ambient RNA or stripes, set {settings.heading}.round_counts: true."
    return f"The model needs raw counts: give it those.{rounding if offer_rounding else ''}"


def _are_logarithms(values: sparse.csr_matrix) -> np.ndarray:
    """For each row, whether it is log(1 + counts x a factor): undone, its values are multiples of the smallest."""
    lengths = np.diff(values.indptr)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    logs = values.data.astype(np.float64).clip(1e-9, LARGEST_LOGARITHM)
    smallest = np.full(len(lengths), np.inf)
    np.minimum.at(smallest, rows, logs)
    telling = (logs > 1.001 * smallest[rows]) & ~are_counts(logs)
    rows, logs, found = rows[telling], logs[telling], np.zeros(len(lengths), dtype=bool)
    for log_of_base in np.log([2, np.e, 10]):
        times = np.expm1(log_of_base * logs) / np.expm1(log_of_base * smallest[rows])
        is_whole = (np.abs(times - np.rint(times)) < 0.01) & (times < 1000)
        found |= np.bincount(rows, is_whole, len(lengths)) > np.bincount(rows, minlength=len(lengths)) / 2
    return found


class CountScan:
    """One pass over a matrix that yields it as integers and remembers the rows that were not counts."""

    def __init__(self, matrix: Matrix, settings: Reference | SpotFiles) -> None:
        self._matrix = matrix
        self._settings = settings
        n_rows = matrix.shape[0]
        self._impossible = np.zeros(n_rows)  # an example from each row, or 0
        self._fractional = np.zeros(n_rows)
        self._largest = np.zeros(n_rows)
        self._totals = np.zeros((n_rows, 3))  # as they are, and with each kind of logarithm undone
        self._are_logarithms = np.zeros(n_rows, dtype=bool)
        self._blanks_by_row = np.zeros(n_rows, dtype=np.int64)
        self._blanks_by_gene = np.zeros(matrix.shape[1], dtype=np.int64)

    def tiles(self) -> Iterator[Tile]:
        """The tiles as int32, with sorted indices and no duplicates or explicit zeros."""
        for tile in self._matrix.tiles():
            values = tile.values
            values.sum_duplicates()
            if values.dtype.kind == "f" and np.isnan(values.data.max(initial=0)):
                blank = np.isnan(values.data)
                self._blanks_by_row[tile.rows] += np.diff(np.append(0, blank.cumsum())[values.indptr])
                self._blanks_by_gene += np.bincount(values.indices[blank], minlength=values.shape[1])
                values.data[blank] = 0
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
        if fractional.any() and possible.all():
            np.maximum.at(self._largest, rows, data.astype(np.float64))
            self._are_logarithms[tile.rows] |= _are_logarithms(tile.values)
            logs = np.minimum(data, LARGEST_LOGARITHM, dtype=np.float64)
            for column, undone in enumerate((data, np.expm1(logs), np.exp2(logs) - 1)):
                self._totals[:, column] += np.bincount(rows, undone, len(self._totals))
        return np.rint(np.where(possible, data, 0)).astype(np.int32)

    def fault(self, rows: np.ndarray) -> str | None:
        """After the pass: what these rows hold instead of counts and what to do, or None if they can be used."""
        if found := self.beyond_rounding(rows):
            return f"{found}. {cure(self._settings, offer_rounding=False)}"
        if self.rounded(rows) and not self._settings.round_counts:
            examples = self._fractional[rows]
            return f"{describe(examples[examples != 0])}. {cure(self._settings, offer_rounding=True)}"
        return None

    def beyond_rounding(self, rows: np.ndarray) -> str | None:
        """After the pass: what these rows hold, if rounding would not make counts of it."""
        if self._blanks_by_row[rows].any() and not self.blank_genes().any():
            return describe(np.array([np.nan]))
        if (impossible := self._impossible[rows]).any():
            return describe(impossible[impossible != 0])
        if not len(rows := rows[self._fractional[rows] != 0]):
            return None
        found, totals = describe(self._fractional[rows]), self._totals[rows]
        is_constant = (totals.std(axis=0) < 1e-3 * totals.mean(axis=0)) & (len(rows) > 1)
        if is_constant[0]:
            return f"{found}: every row sums to {totals[0, 0]:,.0f}"
        is_log = is_constant.any() or self._are_logarithms[rows].mean() > 0.5
        return f"{found}: they are logarithms" if is_log and self._largest[rows].max() < LARGEST_LOGARITHM else None

    @property
    def has_blanks(self) -> bool:
        return bool(self._blanks_by_gene.any())

    def blank_genes(self) -> np.ndarray:
        """After the pass: the genes that are NaN in many rows, as an outer join of dense matrices leaves them."""
        blank = self._blanks_by_gene > 0
        return blank & (not blank.all() and (self._blanks_by_gene[blank] >= _FEWEST_ROWS_JOINED).all())

    def rounded(self, rows: np.ndarray) -> bool:
        return bool(self._fractional[rows].any())

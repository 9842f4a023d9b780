"""The reference's cells and counts, whichever format holds them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.config import Reference
from spotatlas.core.errors import UserError, collecting
from spotatlas.inputs.matrices.count_scan import CountScan
from spotatlas.inputs.matrices.tiles import CountSlot
from spotatlas.inputs.platforms.table import open_dataset
from spotatlas.inputs.reference.cell_groups import CellGroups, choose_cells
from spotatlas.inputs.tables.cell_table import read_cell_table


@dataclass(frozen=True)
class ReferenceCells:
    path: Path
    obs: pd.DataFrame
    """All that the file and `reference.metadata` say, by row of the counts."""
    groups: CellGroups
    counts: CountSlot
    warnings: list[str]
    settings: Reference

    def scan(self) -> CountScan:
        return CountScan(self.counts.matrix, self.settings)

    def read(self, rows: np.ndarray, columns: np.ndarray) -> sparse.csr_matrix:
        """The counts of some ascending rows and some columns, in memory. It takes one pass over the file."""
        parts = [sparse.csr_matrix((len(rows), len(columns)), dtype=np.int32)]
        for tile in self.scan().tiles():
            start, stop = np.searchsorted(rows, [tile.rows.start, tile.rows.stop])
            part = tile.values[rows[start:stop] - tile.first_row][:, columns]
            pointers = np.pad(part.indptr, (start, len(rows) - stop), mode="edge")
            parts.append(sparse.csr_matrix((part.data, part.indices, pointers), shape=parts[0].shape))
        return _added(parts)


def _added(parts: list[sparse.csr_matrix]) -> sparse.csr_matrix:
    """In pairs, which copies each entry a few times only. The list is used up, to free its memory."""
    while len(parts) > 1:
        parts.append(parts.pop(0) + parts.pop(0))
    return parts.pop()


@contextmanager
def open_cells(reference: Reference) -> Iterator[ReferenceCells]:
    path = Path(str(reference.path))
    problems: list[str] = []
    with open_dataset(path, reference) as dataset:
        with collecting(problems):
            counts = dataset.counts()
        with collecting(problems):
            obs, unknown_cells = _labelled(path, dataset.obs, reference)
            groups = choose_cells(Path(reference.metadata or path), obs, reference)
        if problems:
            raise UserError(*problems)
        warnings = [*dataset.warnings, *unknown_cells, *groups.warnings]
        yield ReferenceCells(path, obs, groups, counts, warnings, reference)


def _labelled(path: Path, obs: pd.DataFrame, reference: Reference) -> tuple[pd.DataFrame, list[str]]:
    if reference.metadata:
        columns = [name for name in (reference.label, reference.batch, *reference.covariates) if name]
        table, warnings = read_cell_table(reference.metadata, obs.index, columns=columns, counts=path)
        return obs.assign(**{name: table[name].to_numpy() for name in table}), warnings  # in place of the file's own
    if obs.columns.empty:
        raise UserError(
            f"{path} holds counts, but no cell types. Set reference.metadata to a table with a column of barcodes and "
            f"the column '{reference.label}'."
        )
    return obs, []

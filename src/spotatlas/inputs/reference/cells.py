"""The reference's cells and counts, whichever format holds them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.config import Reference
from spotatlas.core.errors import UserError
from spotatlas.inputs.matrices.count_scan import CountScan
from spotatlas.inputs.matrices.h5ad import holds_anndata, open_h5ad
from spotatlas.inputs.matrices.tenx import open_tenx
from spotatlas.inputs.matrices.tiles import CountSlot
from spotatlas.inputs.reference.cell_groups import CellGroups, choose_cells
from spotatlas.inputs.sections.run_files import is_rds, is_tenx, locate_cells
from spotatlas.inputs.tables.cell_table import read_cell_table, with_labels

_OTHER_R_FILES = (".rda", ".rdata", ".robj", ".h5seurat", ".qs", ".qs2")


@dataclass(frozen=True)
class ReferenceCells:
    path: Path
    obs: pd.DataFrame
    """All that the file and `reference.metadata` say, by row of the counts."""
    groups: CellGroups
    counts: CountSlot
    warnings: list[str]
    round_counts: bool

    def scan(self) -> CountScan:
        return CountScan(self.counts.matrix, settings="reference", round_counts=self.round_counts)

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
    path, warnings = Path(str(reference.path)), []
    problems: list[str] = []
    with ExitStack() as stack:
        if path.name.lower().removesuffix(".gz").endswith(_OTHER_R_FILES):
            from spotatlas.inputs.r_objects.values import EXPORT

            raise UserError(f"{path} is not an .rds file. Load it in R, and save the object with saveRDS. {EXPORT}")
        if is_rds(path):
            from spotatlas.inputs.r_objects.experiments import read_experiment  # slow to import

            found = read_experiment(path, assay=reference.layer, usual=["RNA", "originalexp"], settings="reference")
            obs, counts, warnings = found.obs, found.counts, found.warnings
        elif is_tenx(path) and not holds_anndata(path):
            layout = locate_cells(path)
            counts, barcodes = stack.enter_context(open_tenx(layout.matrix, layout.barcodes, layout.features))
            obs = pd.DataFrame(index=barcodes)
        else:
            file = stack.enter_context(open_h5ad(path))
            obs = file.frame("obs")
            try:
                counts = file.counts(
                    reference.layer, n_rows=len(obs), settings="reference", round_counts=reference.round_counts
                )
            except UserError as error:
                problems += error.problems
        try:
            obs, unknown_cells = _labelled(path, obs, reference)
            groups = choose_cells(Path(reference.metadata or path), obs, reference)
        except UserError as error:
            problems += error.problems
        if problems:
            raise UserError(*problems)
        warnings = [*warnings, *unknown_cells, *groups.warnings]
        yield ReferenceCells(path, obs, groups, counts, warnings, reference.round_counts)


def _labelled(path: Path, obs: pd.DataFrame, reference: Reference) -> tuple[pd.DataFrame, list[str]]:
    if reference.metadata:
        columns = [name for name in (reference.label, reference.batch, *reference.covariates) if name]
        table, warnings = read_cell_table(reference.metadata, obs.index, columns=columns, counts=path)
        return with_labels(obs, table), warnings
    if obs.columns.empty:
        raise UserError(
            f"{path} holds counts, but no cell types. Set reference.metadata to a table with a column of barcodes and "
            f"the column '{reference.label}'."
        )
    return obs, []

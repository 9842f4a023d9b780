"""Find the genes that a part of the reference did not measure, as when studies were merged with an outer join.

No setting names the study, so each column that groups the cells is tried, and so are the endings of their names and
runs of rows.
"""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.core.messages import counted
from spotatlas.inputs.genes.unmeasured import FEWEST_CELLS, filled_groups
from spotatlas.inputs.matrices.columns import as_text
from spotatlas.inputs.matrices.tiles import Tile
from spotatlas.inputs.reference.cells import ReferenceCells

_STUDY = re.compile(r"stud|data.?set|source|project|batch|sample|donor|patient|orig|library|assay|tech|chem", re.I)
_OWN_PART = re.compile(r"[ACGT]{12,}|^[^-_]+(?=[-_][^-_]+$)")  # of a cell's name; merging adds the rest
_MOST_LEVELS = 100
_MOST_TALLIES = 40_000_000
_RUNS = 8
_NOT_RARE = 10  # expected detections; Seurat's min.cells is usually 3


class Detections:
    """In how many cells each gene is seen, for each class of cells that no column tells apart."""

    def __init__(self, cells: ReferenceCells) -> None:
        self._layers, (n_rows, n_genes) = cells.counts.layers, cells.counts.matrix.shape
        types, groupings = cells.groups.obs["label"].array, []
        classes = types.codes.astype(np.int64)
        for name, values in _groupings(cells):
            codes, levels = pd.factorize(values)
            finer = pd.factorize(classes * len(levels) + codes)[0]
            if len(levels) > 1 and (finer.max() + 1) * n_genes <= _MOST_TALLIES:
                classes = finer
                groupings.append((name, codes, levels))
        _, first, self._sizes = np.unique(classes, return_index=True, return_counts=True)
        self._types, self._rows = types[first], cells.groups.rows[first]
        self._groups = {
            f"{name} '{level}'": codes[first] == code
            for name, codes, levels in groupings
            for code, level in enumerate(levels)
        }
        shape = len(first), n_rows
        self._members = sparse.csc_matrix((np.ones(len(classes), np.int32), (classes, cells.groups.rows)), shape)
        self._seen = np.zeros((len(first), n_genes), dtype=np.int32)

    def add(self, tile: Tile) -> None:
        values = tile.values
        is_seen = sparse.csr_matrix((np.ones(values.nnz, np.int32), values.indices, values.indptr), values.shape)
        found = (self._members[:, tile.rows].tocsr() @ is_seen).tocoo()
        self._seen[found.row, found.col] += found.data

    def unmeasured_among(self, columns: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Each group of cells that did not measure some of these genes, and which."""
        seen = self._seen[:, columns]
        for layer in self._layers:  # each lists its genes, though without those that are merely rare in it
            n_cells = self._sizes @ layer.rows[self._rows]
            lacking = ~layer.genes[columns] & (n_cells * seen.sum(axis=0) >= _NOT_RARE * (self._sizes.sum() - n_cells))
            if lacking.any():
                seen[:, lacking] = 0
                yield f"the {counted(n_cells, 'cell')} of the layer '{layer.name}'", lacking
        for name, members, lacking in filled_groups(seen, self._sizes, self._types, self._groups):
            yield f"the {counted(self._sizes[members].sum(), 'cell')} of {name}", lacking


def _groupings(cells: ReferenceCells) -> Iterator[tuple[str, np.ndarray]]:
    """Labels of the kept cells. The likeliest to name a study come first, as not all may fit in memory."""
    rows = cells.groups.rows
    if layers := cells.counts.layers:
        yield "the layer", np.select([layer.rows[rows] for layer in layers], [layer.name for layer in layers], "")
    columns = {name: cells.obs[name] for name in sorted(cells.obs, key=lambda name: not _STUDY.search(name))}
    columns["the names"] = cells.obs.index.to_series().str.replace(_OWN_PART, "...", regex=True)
    for name, values in columns.items():
        if values.iloc[rows].nunique(dropna=False) <= min(_MOST_LEVELS, len(rows) / FEWEST_CELLS):
            yield name, as_text(values.iloc[rows]).to_numpy()
    runs = np.array_split(rows, min(_RUNS, len(rows)))
    yield "the rows", np.repeat([f"{run[0] + 1:,} to {run[-1] + 1:,}" for run in runs], list(map(len, runs)))

"""Find the genes that a part of the reference did not measure, as when studies were merged with an outer join.

No setting names the study, so each column that groups the cells is tried, and so are the endings of their names and
runs of rows.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.core.messages import counted
from spotatlas.inputs.genes.filled_groups import FEWEST_CELLS, SuspectGroup, Tallies, filled_groups
from spotatlas.inputs.matrices.columns import as_text
from spotatlas.inputs.matrices.tiles import Tile
from spotatlas.inputs.reference.cells import ReferenceCells

_STUDY = re.compile(r"stud|data.?set|source|project|batch|sample|donor|patient|orig|library|assay|tech|chem", re.I)
_OWN_PART = re.compile(r"[ACGT]{12,}|^[^-_]+(?=[-_][^-_]+$)")  # of a cell's name; merging adds the rest
_MOST_LEVELS = 100
_MOST_TALLIES = 40_000_000
_RUNS = 8


class Detections:
    """In how many cells each gene is seen, for each class of cells that no column tells apart."""

    def __init__(self, cells: ReferenceCells) -> None:
        self._cells, (n_rows, n_genes) = cells, cells.counts.matrix.shape
        classes = types = cells.groups.obs["label"].cat.codes.to_numpy(np.int64)
        groupings = []
        for codes, names, is_study in _groupings(cells):
            finer = pd.factorize(classes * len(names) + codes)[0]
            if (finer.max() + 1) * n_genes <= _MOST_TALLIES:
                classes = finer
                groupings.append((codes, names, is_study))
        _, first, self._sizes = np.unique(classes, return_index=True, return_counts=True)
        self._types = types[first]
        self._groups = [
            SuspectGroup(name, codes[first] == code, is_study)
            for codes, names, is_study in groupings
            for code, name in enumerate(names)
        ]
        self._class_of_row = np.full(n_rows, -1)
        self._class_of_row[cells.groups.rows] = classes
        self._seen = np.zeros((len(first), n_genes), dtype=np.int32)

    def add(self, tile: Tile) -> None:
        classes, values = self._class_of_row[tile.rows], tile.values
        rows = np.flatnonzero(classes >= 0)
        members = sparse.csr_matrix(
            (np.ones(len(rows), np.int32), (classes[rows], rows)), (len(self._seen), len(classes))
        )
        found = members @ sparse.csr_matrix(
            (np.ones(values.nnz, np.int32), values.indices, values.indptr), values.shape
        )
        found = found.tocoo()
        self._seen[found.row, found.col] += found.data

    def unmeasured_among(self, columns: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Each group of cells that did not measure some of these genes, and which."""
        listed = {_layer_name(layer.name): layer.genes[columns] for layer in self._cells.counts.layers}
        names = self._cells.groups.obs["label"].cat.categories
        tallies = Tallies(self._seen[:, columns], self._sizes, self._types, names)
        groups = [replace(group, listed=listed.get(group.name)) for group in self._groups]
        for group, lacking in filled_groups(tallies, groups):
            yield f"the {counted(self._sizes[group.members].sum(), 'cell')} of {group.name}", lacking


def _layer_name(name: str) -> str:
    return f"the layer '{name}'"


def _groupings(cells: ReferenceCells) -> Iterator[tuple[np.ndarray, list[str], bool]]:
    """Codes for the kept cells, a name for each code, and whether they are sources of cells.

    The likeliest come first, as not all may fit in memory.
    """
    rows = cells.groups.rows
    if layers := cells.counts.layers:
        names = [_layer_name(layer.name) for layer in layers]
        yield np.argmax([layer.rows[rows] for layer in layers], axis=0), names, True
    most = min(_MOST_LEVELS, len(rows) / FEWEST_CELLS)
    sizes = {name: cells.obs[name].iloc[rows].nunique(dropna=False) for name in cells.obs}
    for name in sorted(sizes, key=lambda name: (not _STUDY.search(name), sizes[name])):
        if 1 < sizes[name] <= most:
            codes, levels = pd.factorize(as_text(cells.obs[name].iloc[rows]))
            yield codes, [f"{name} '{level}'" for level in levels], bool(_STUDY.search(name))
    codes, levels = pd.factorize(cells.obs.index[rows].str.replace(_OWN_PART, "...", regex=True))
    if 1 < len(levels) <= most:
        yield codes, [f"the names '{level}'" for level in levels], False
    runs = np.array_split(rows, min(_RUNS, len(rows)))
    codes = np.repeat(np.arange(len(runs)), list(map(len, runs)))
    yield codes, [f"rows {run[0] + 1:,} to {run[-1] + 1:,}" for run in runs], False

"""Find the genes that a part of the reference did not measure, as when studies were merged with an outer join.

No setting names the study, so each column that groups the cells is tried, and so are the types and runs of rows.
"""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.core.messages import counted, listing
from spotatlas.inputs.genes.unmeasured import at_depth, lower_median, missed, unmeasured, unmeasured_by_type
from spotatlas.inputs.matrices.columns import as_text
from spotatlas.inputs.matrices.tiles import Tile
from spotatlas.inputs.reference.cells import ReferenceCells

_STUDY = re.compile(r"stud|data.?set|source|project|batch|sample|donor|patient|orig|library|assay|tech|chem", re.I)
_MOST_LEVELS = 100
_MOST_TALLIES = 40_000_000
_RUNS = 8
_FEWEST_CELLS = 5
_NOT_RARE = 10  # expected detections; min.cells is usually 3


class Detections:
    """In how many cells each gene is seen, for each class of cells that no column tells apart."""

    def __init__(self, cells: ReferenceCells) -> None:
        self._cells, (n_rows, n_genes) = cells, cells.counts.matrix.shape
        classes = types = cells.groups.obs["label"].cat.codes.to_numpy(np.int64)
        groupings = []
        for codes, names in _groupings(cells):
            finer = pd.factorize(classes * len(names) + codes)[0]
            if (finer.max() + 1) * n_genes <= _MOST_TALLIES:
                classes = finer
                groupings.append((codes, names))
        _, first, self._sizes = np.unique(classes, return_index=True, return_counts=True)
        self._types = types[first]
        self._groups = [(name, codes[first] == code) for codes, names in groupings for code, name in enumerate(names)]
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
        seen = self._seen[:, columns]
        by_type, sizes = self._by_type(seen, np.ones(len(seen), dtype=bool))
        rates = by_type / sizes[:, None]
        alone = unmeasured_by_type(by_type, rates, sizes).any(axis=1)
        # The genes that only one type has, which in toy data and small panels can be many.
        n_markers = np.median([missed(by_type.sum(0) - own, own).sum() for own in by_type])
        names = self._cells.groups.obs["label"].cat.categories
        groups = [*self._groups, *((f"the type '{name}'", self._types == code) for code, name in enumerate(names))]
        together = _lacking_together(by_type, rates, sizes)
        guessed = [(f"the types {listing(names[together])}", together[self._types])] if together.sum() > 1 else []
        listed = {_layer_name(layer.name): layer.genes[columns] for layer in self._cells.counts.layers}

        def judge(name: str, members: np.ndarray, left: np.ndarray) -> tuple[np.ndarray, int]:
            """The genes that a group lacks among those `left`, and how many of them it is sure to lack."""
            inside, n_inside = self._by_type(seen, members)
            total, n_outside = inside.sum(axis=0), sizes - n_inside
            others = n_outside >= _FEWEST_CELLS
            is_one_type = np.count_nonzero(n_inside) == 1 and not others[n_inside > 0].any()
            if not others.any() or total[left].all() or (is_one_type and alone.all()):
                return np.zeros_like(left), 0
            outside = (by_type - inside)[others] / n_outside[others, None]
            usual = lower_median(outside)
            # Small types miss many genes by chance, which pulls the median down.
            shared = np.maximum(usual, (outside.sum(axis=0) - outside.max(axis=0)) / max(1, len(outside) - 1))
            expected = at_depth(total, n_inside.sum() * usual) * left
            plausible = at_depth(total, n_inside[others] @ outside + n_inside[~others].sum() * shared) * left
            lacking, n_sure = unmeasured(total, expected, plausible), int(missed(total, expected).sum())
            if others.sum() == 1 and n_sure <= 3 * n_markers:
                lacking[:] = False
            if name in listed:  # Seurat also leaves out of a layer the genes that are merely rare in it
                lacking |= ~listed[name] & (plausible >= _NOT_RARE)
            return lacking, n_sure

        # A study shows in every group that lies within it. The group that explains the most goes first.
        left = np.ones(len(columns), dtype=bool)
        verdicts = [(*judge(name, members, left), name, members) for name, members in groups]
        # A guess may take in a small type by chance, so it must explain clearly more than a column does.
        for name, members in guessed:
            lacking, n_sure = judge(name, members, left)
            verdicts.append((lacking, n_sure * 3 // 4, name, members))
        for _, _, name, members in sorted((each for each in verdicts if each[0].any()), key=lambda each: -each[1]):
            if (lacking := judge(name, members, left)[0]).any():
                left &= ~lacking
                yield f"the {counted(self._sizes[members].sum(), 'cell')} of {name}", lacking

    def _by_type(self, seen: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = np.flatnonzero(members)
        shape = (self._types.max() + 1, len(members))
        adding = sparse.csr_matrix((np.ones(len(rows), np.int32), (self._types[rows], rows)), shape)
        return adding @ seen, adding @ self._sizes


def _layer_name(name: str) -> str:
    return f"the layer '{name}'"


def _groupings(cells: ReferenceCells) -> Iterator[tuple[np.ndarray, list[str]]]:
    """Codes for the kept cells, and a name for each code. The likeliest come first, as not all may fit in memory."""
    rows = cells.groups.rows
    if layers := cells.counts.layers:
        yield np.argmax([layer.rows[rows] for layer in layers], axis=0), [_layer_name(layer.name) for layer in layers]
    sizes = {name: cells.obs[name].iloc[rows].nunique(dropna=False) for name in cells.obs}
    for name in sorted(sizes, key=lambda name: (not _STUDY.search(name), sizes[name])):
        if 1 < sizes[name] <= min(_MOST_LEVELS, len(rows) / _FEWEST_CELLS):
            codes, levels = pd.factorize(as_text(cells.obs[name].iloc[rows]))
            yield codes, [f"{name} '{level}'" for level in levels]
    runs = np.array_split(rows, min(_RUNS, len(rows)))
    codes = np.repeat(np.arange(len(runs)), list(map(len, runs)))
    yield codes, [f"rows {run[0] + 1:,} to {run[-1] + 1:,}" for run in runs]


def _lacking_together(seen: np.ndarray, rates: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The set of types that most often lack a gene which the others have."""
    absent = seen == 0
    elsewhere = np.where(absent, np.inf, rates).min(axis=0)
    telling = ~absent.all(axis=0) & missed(np.zeros(seen.shape[1]), (sizes @ absent) * np.minimum(elsewhere, 1))
    if not telling.any():
        return np.zeros(len(seen), dtype=bool)
    patterns, times = np.unique(absent[:, telling], axis=1, return_counts=True)
    return patterns[:, times.argmax()]

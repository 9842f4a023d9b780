"""Check the single-cell reference, filter its genes, and reduce it to what the regression needs, in one pass."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.config import Genes, Reference
from spotatlas.config.limits import MAX_COUNT, MAX_GROUPS_TIMES_GENES
from spotatlas.core.digests import digest
from spotatlas.core.errors import UserError
from spotatlas.core.files import atomic
from spotatlas.core.messages import counted, listing
from spotatlas.core.reading import reading_back
from spotatlas.core.stage import stage
from spotatlas.inputs.genes.names import dates_among, is_mitochondrial, row_names, unambiguous
from spotatlas.inputs.matrices.count_scan import CountScan
from spotatlas.inputs.matrices.h5ad import H5ad, open_h5ad
from spotatlas.inputs.matrices.tiles import CountSlot
from spotatlas.inputs.reference.cell_groups import CellGroups, choose_cells

if TYPE_CHECKING:
    from anndata import AnnData

# Counts below this are tallied in a dense table, and the rare larger ones in a sparse one.
_COMMON_COUNTS = 128


@dataclass(frozen=True)
class ReferenceSummary:
    cell_types: list[str]
    genes: pd.DataFrame
    """`symbol`, `id`, and `name`: the gene's row name in signatures.csv."""
    groups: np.ndarray
    """For each group that has cells, the codes of its type, its batch and each covariate."""
    n_cells: np.ndarray
    sums: np.ndarray
    """Groups x genes."""
    histogram: tuple[np.ndarray, np.ndarray, np.ndarray]
    """A gene's position, a non-zero count, and the number of cells that have that count of that gene."""
    removed_genes: dict[str, int]
    left_out_types: dict[str, str]
    warnings: list[str]

    def fingerprint(self) -> str:
        """Of the numbers alone."""
        return digest(self.groups, self.n_cells, self.sums, self.histogram)

    def cluster_means(self) -> np.ndarray:
        """Types x genes."""
        membership = self.groups[:, 0] == np.arange(len(self.cell_types))[:, None]
        return membership @ self.sums / (membership @ self.n_cells)[:, None]

    def save(self, path: str | Path) -> None:
        text = {key: getattr(self, key) for key in ("cell_types", "removed_genes", "left_out_types", "warnings")}
        text["genes"] = self.genes.to_dict("list")
        with atomic(path) as partial, partial.open("wb") as file:
            np.savez(
                file,
                text=np.frombuffer(json.dumps(text).encode(), dtype=np.uint8),
                groups=self.groups,
                n_cells=self.n_cells,
                sums=self.sums,
                histogram=np.stack(self.histogram),
            )

    @classmethod
    def load(cls, path: str | Path) -> Self:
        with reading_back(path), Path(path).open("rb") as stream, np.load(stream) as file:
            fields = json.loads(file["text"].tobytes()) | {key: file[key] for key in ("groups", "n_cells", "sums")}
            return cls(**fields | {"genes": pd.DataFrame(fields["genes"]), "histogram": tuple(file["histogram"])})


@stage
def check_reference(*, summary: Path, reference: Reference, genes: Genes) -> None:
    summarise_reference(reference, genes).save(summary)


def summarise_reference(reference: Reference, genes: Genes) -> ReferenceSummary:
    with open_h5ad(str(reference.path)) as file:
        return _summarise(file, *_prepare(file, reference), reference, genes)[0]


def load_reference_cells(reference: Reference, genes: Genes) -> "AnnData":
    """The cells and genes of the summary, in memory, for cell2location's own training loop."""
    from anndata import AnnData  # slow to import, and the plan does without

    with open_h5ad(str(reference.path)) as file:
        cells, counts = _prepare(file, reference)
        summary, columns = _summarise(file, cells, counts, reference, genes)
        strips: dict[int, list[sparse.csr_matrix]] = {}
        for tile in CountScan(counts.matrix, settings="reference", round_counts=False).tiles():
            rows = cells.rows[slice(*np.searchsorted(cells.rows, [tile.rows.start, tile.rows.stop]))]
            strips.setdefault(tile.first_row, []).append(tile.values[rows - tile.first_row][:, columns])
    matrix = sparse.vstack([_added(strips.pop(top)) for top in sorted(strips)], format="csr", dtype=np.float32)
    obs = cells.obs if cells.obs.index.is_unique else cells.obs.set_axis(cells.rows.astype(str))
    return AnnData(matrix, obs=obs, var=summary.genes.set_index("name").rename_axis(None))


def _added(parts: list[sparse.csr_matrix]) -> sparse.csr_matrix:
    half = len(parts) // 2
    return _added(parts[:half]) + _added(parts[half:]) if half else parts[0]


def _prepare(file: H5ad, reference: Reference) -> tuple[CellGroups, CountSlot]:
    obs = file.frame("obs")
    problems: list[str] = []
    try:
        counts = file.counts(
            reference.layer, n_rows=len(obs), settings="reference", round_counts=reference.round_counts
        )
    except UserError as error:
        problems += error.problems
    try:
        cells = choose_cells(file, obs, reference)
    except UserError as error:
        problems += error.problems
    if problems:
        raise UserError(*problems)
    return cells, counts


def _summarise(
    file: H5ad, cells: CellGroups, counts: CountSlot, reference: Reference, settings: Genes
) -> tuple[ReferenceSummary, np.ndarray]:
    """The summary, and its genes' columns in the file."""
    codes = np.column_stack([cells.obs[key].cat.codes.to_numpy(np.int64) for key in cells.obs])
    groups, group_of_cell, n_cells = np.unique(codes, axis=0, return_inverse=True, return_counts=True)
    n_rows, n_features = counts.matrix.shape
    if len(groups) * n_features > MAX_GROUPS_TIMES_GENES:
        raise UserError(
            f"{file.path} has {len(groups):,} combinations of type, batch and covariates, and with {n_features:,} "
            f"genes the limit is {MAX_GROUPS_TIMES_GENES // n_features:,}. Use fewer reference.covariates or batches."
        )
    group_of_row = np.full(n_rows, -1)
    group_of_row[cells.rows] = group_of_cell
    scan = CountScan(counts.matrix, settings="reference", round_counts=reference.round_counts)
    sums, histogram = _accumulate(scan, group_of_row, len(groups), n_features)
    _check_values(file, scan, cells, counts.slot)

    warnings = list(cells.warnings)
    if scan.rounded(cells.rows):
        warnings.append(f"{file.path}: fractional counts were rounded to whole numbers.")
    n_detected = np.asarray(histogram.sum(axis=1)).ravel()
    features = counts.genes.index.to_numpy()
    expressed = _passes_filter(n_detected, sums.sum(axis=0), len(cells.rows), settings)[features]
    mitochondrial = is_mitochondrial(counts.genes) & settings.drop_mitochondrial
    table = unambiguous(counts.genes)
    table["name"] = row_names(table)
    nameless = table["name"].eq("").to_numpy() & expressed & ~mitochondrial
    if nameless.any():
        names = row_names(counts.genes[nameless]).unique()
        dates = " A spreadsheet has turned some into dates." if dates_among(names) else ""
        warnings.append(
            f"{file.path}: left out {counted(nameless.sum(), 'gene')} whose names are repeated ({listing(names)}) and "
            f"that have no Ensembl ID to tell them apart.{dates}"
        )
    removed = {"antibodies and other features": n_features - len(features)} if n_features > len(features) else {}
    removed |= {
        "mitochondrial": int(mitochondrial.sum()),
        "too rarely expressed in the reference": int((~expressed & ~mitochondrial).sum()),
        "name repeated in the reference": int(nameless.sum()),
    }
    kept = expressed & ~mitochondrial & ~nameless
    if not kept.any():
        raise UserError(
            f"{file.path}: none of its {len(features):,} genes passes the gene filter. Check that {counts.slot} holds "
            "the counts, or lower the cut-offs under `genes`."
        )

    columns = features[kept]
    sums = sums.take(columns, axis=1)
    cell_types = cells.obs["label"].cat.categories
    if len(silent := cell_types[np.bincount(groups[:, 0], weights=sums.sum(axis=1)) == 0]):
        raise UserError(
            f"{file.path}: the cells of {listing(silent)} have no counts in any gene that passes the filter. Add the "
            "type to reference.exclude_types."
        )
    tally = histogram[columns].tocoo()
    summary = ReferenceSummary(
        cell_types=cell_types.tolist(),
        genes=table[kept].reset_index(drop=True),
        groups=groups,
        n_cells=n_cells,
        sums=sums,
        histogram=(tally.row.astype(np.int64), tally.col.astype(np.int64), tally.data),
        removed_genes=removed,
        left_out_types=cells.left_out_types,
        warnings=warnings,
    )
    return summary, columns


def _accumulate(
    scan: CountScan, group_of_row: np.ndarray, n_groups: int, n_genes: int
) -> tuple[np.ndarray, sparse.csr_matrix]:
    """The summed counts of groups x genes, and the number of cells for genes x counts."""
    sums = np.zeros(n_groups * n_genes)
    common = np.zeros(_COMMON_COUNTS * n_genes, dtype=np.int64)
    histogram = sparse.csr_matrix((n_genes, MAX_COUNT + 1), dtype=np.int64)
    for tile in scan.tiles():
        values, groups = tile.values, group_of_row[tile.rows]
        if (groups < 0).any():
            values, groups = values[groups >= 0], groups[groups >= 0]
        genes, data = values.indices, values.data
        np.add.at(sums, np.repeat(groups * n_genes, np.diff(values.indptr)) + genes, data.astype(np.float64))
        if len(rare := np.flatnonzero(data >= _COMMON_COUNTS)):
            ones = np.ones(len(rare), dtype=np.int64)
            histogram += sparse.csr_matrix((ones, (genes[rare], data[rare])), shape=histogram.shape)
            data[rare] = 0
        np.add.at(common, data * np.int64(n_genes) + genes, 1)
    common[:n_genes] = 0
    table = sparse.csr_matrix(common.reshape(_COMMON_COUNTS, n_genes).T)
    table.resize(histogram.shape)
    return sums.reshape(n_groups, n_genes), histogram + table


def _check_values(file: H5ad, scan: CountScan, cells: CellGroups, slot: str) -> None:
    batches = cells.obs.groupby("batch", observed=True).indices
    faults = {batch: fault for batch, members in batches.items() if (fault := scan.fault(cells.rows[members]))}
    if faults:
        where = f"in batch {listing(faults)}, " if len(faults) < len(batches) else ""
        raise UserError(f"{file.path}: {where}{slot} holds {next(iter(faults.values()))}. {scan.cure(cells.rows)}")


def _passes_filter(n_detected: np.ndarray, totals: np.ndarray, n_cells: int, settings: Genes) -> np.ndarray:
    """cell2location's `filter_genes`. It compares logarithms, and so must this to break ties the same way."""
    with np.errstate(divide="ignore", invalid="ignore"):
        common = np.log10(n_detected) > np.log10(n_cells * settings.cell_percentage_cutoff2)
        seen = np.log10(n_detected) > np.log10(settings.cell_count_cutoff)
        strong = np.log10(totals / n_detected) > np.log10(settings.nonz_mean_cutoff)
    return common | (seen & strong)

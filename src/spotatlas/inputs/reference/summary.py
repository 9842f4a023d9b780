"""Check the single-cell reference, filter its genes, and reduce it to what the regression needs, in one pass."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.config import Genes, Reference
from spotatlas.config.limits import LARGEST_PANEL, MAX_COUNT, MAX_GROUPS_TIMES_GENES
from spotatlas.core.digests import digest
from spotatlas.core.errors import UserError
from spotatlas.core.files import atomic
from spotatlas.core.messages import counted, listing
from spotatlas.core.reading import reading_back
from spotatlas.core.stage import stage
from spotatlas.inputs.genes.names import dates_among, is_excluded, is_mitochondrial, row_names, shown_names, unambiguous
from spotatlas.inputs.genes.unmeasured import blank_note, filled_note
from spotatlas.inputs.matrices.count_scan import CountScan
from spotatlas.inputs.reference.cells import ReferenceCells, open_cells
from spotatlas.inputs.reference.gene_filter import is_well_measured, passes_filter
from spotatlas.inputs.reference.held_out import HeldOutCells, choose_held_out
from spotatlas.inputs.reference.merged_studies import Detections
from spotatlas.model.tuned.batches import BatchEffects, unlinked_types
from spotatlas.store.sections import SectionStore

if TYPE_CHECKING:
    from anndata import AnnData

# Counts below this are tallied in a dense table, and the rare larger ones in a sparse one.
_COMMON_COUNTS = 128
_SECTIONS_READ = 12  # of each assay, to see which genes it expresses
_ARRAYS = "groups", "n_cells", "sums", "histogram"  # a summary's other fields are stored as JSON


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
    spared: list[str] | None
    """The symbols and IDs of the genes that were kept only for the sections' sake. None without tuned priors."""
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
        arrays = {key: getattr(self, key) for key in _ARRAYS}
        others = {key: value for key, value in vars(self).items() if key not in _ARRAYS}
        text = json.dumps(others | {"genes": self.genes.to_dict("list")})
        with atomic(path) as partial, partial.open("wb") as file:
            np.savez(file, text=np.frombuffer(text.encode(), np.uint8), **arrays)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        with reading_back(path), Path(path).open("rb") as stream, np.load(stream) as file:
            fields = json.loads(file["text"].tobytes()) | {key: file[key] for key in _ARRAYS}
            return cls(**fields | {"genes": pd.DataFrame(fields["genes"]), "histogram": tuple(fields["histogram"])})


@stage
def check_reference(*, sections: list[Path], summary: Path, held_out: Path, reference: Reference, genes: Genes) -> None:
    """`sections` holds the store's index under tuned priors, whose filter spares what the sections express."""
    with open_cells(reference) as cells:
        made, columns = summarise(cells, genes, _expressed_genes(SectionStore(sections[0])) if sections else None)
        types = cells.groups.obs["label"].cat.codes.to_numpy(np.int64)
        chosen = choose_held_out(types, for_states=bool(sections))
        counts = cells.read(cells.groups.rows[chosen], columns)
    if sections and reference.method != "means" and len(made.groups) > len(made.cell_types):
        codes = np.column_stack([column.cat.codes for _, column in cells.groups.obs.items()])
        counts = _without_batches(counts, np.unique(codes, axis=0, return_inverse=True)[1][chosen], made)
    HeldOutCells.of(counts, types[chosen], made.cluster_means(), np.bincount(types)).save(held_out)
    made.save(summary)


def _expressed_genes(store: SectionStore) -> set[str]:
    """The names of each assay's best-expressed genes. The filter would remove just those that mark a missing type."""
    names = set()
    for _, sections in pd.Series(store.names).groupby([store.assay(name) for name in store.names]):
        tables = []
        for name in sections.iloc[:: -(-len(sections) // _SECTIONS_READ)]:
            genes = store[name].genes()
            totals = sum(
                np.bincount(b.indices, b.data, len(genes)) for b in store[name].counts(np.arange(len(genes))).blocks()
            )
            tables.append(genes.assign(share=totals / max(1, np.sum(totals))))
        best = pd.concat(tables).groupby(["symbol", "id"])["share"].max()
        names |= {name for both in best[best > 0].nlargest(LARGEST_PANEL).index for name in both}
    return names - {""}


def _without_batches(counts: sparse.csr_matrix, group: np.ndarray, summary: ReferenceSummary) -> sparse.csr_matrix:
    effects, levelled = BatchEffects.fit(summary.groups, summary.n_cells, summary.sums), counts.astype(np.float32)
    for cell, (start, stop) in enumerate(pairwise(counts.indptr)):
        levelled.data[start:stop] /= effects.of(group[[cell]])[0, counts.indices[start:stop]]
    return levelled


def summarise_reference(reference: Reference, genes: Genes) -> ReferenceSummary:
    with open_cells(reference) as cells:
        return summarise(cells, genes)[0]


def load_reference_cells(reference: Reference, genes: Genes, spared: Collection[str] | None = None) -> "AnnData":
    """The cells and genes of the summary, in memory, for cell2location's own training loop."""
    from anndata import AnnData  # slow to import, and the plan does without

    with open_cells(reference) as cells:
        summary, columns = summarise(cells, genes, spared)
        rows, obs = cells.groups.rows, cells.groups.obs
        matrix = cells.read(rows, columns).astype(np.float32)
    obs = obs if obs.index.is_unique else obs.set_axis(rows.astype(str))
    return AnnData(matrix, obs=obs, var=summary.genes.set_index("name").rename_axis(None))


def summarise(
    file: ReferenceCells, settings: Genes, spared: Collection[str] | None = None
) -> tuple[ReferenceSummary, np.ndarray]:
    """The summary, and its genes' columns in the file.

    With `spared`, the filter is that of tuned priors: stricter, but a gene named there always passes.
    """
    cells, counts = file.groups, file.counts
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
    scan, detections = file.scan(), Detections(file)
    sums, histogram = _accumulate(scan, detections, group_of_row, len(groups), n_features)
    _check_values(file, scan)

    warnings = list(file.warnings)
    if scan.rounded(cells.rows):
        warnings.append(f"{file.path}: fractional counts were rounded to whole numbers.")
    n_detected = np.asarray(histogram.sum(axis=1)).ravel()
    features = counts.genes.index.to_numpy()
    expressed = passes_filter(n_detected, sums.sum(axis=0), len(cells.rows), settings)[features]
    if spared is not None:
        by_type = (groups[:, 0] == np.unique(groups[:, 0])[:, None]) @ sums
        expressed &= is_well_measured(by_type[:, features], expressed)
    is_spared = counts.genes[["symbol", "id"]].isin(spared or ()).any(axis=1).to_numpy()
    saved = is_spared & ~expressed
    expressed |= saved
    mitochondrial = is_mitochondrial(counts.genes) & settings.drop_mitochondrial
    table = unambiguous(counts.genes)
    table["name"] = row_names(table)
    nameless = table["name"].eq("").to_numpy() & expressed & ~mitochondrial
    if nameless.any():
        names = row_names(counts.genes[nameless]).unique()
        dates = " A spreadsheet has turned some into dates." if dates_among(names) else ""
        warnings.append(
            f"{file.path}: left out {counted(nameless.sum(), 'gene')} whose names are repeated ({listing(names)}) and "
            f"that have no Ensembl ID to tell them apart. To keep one, delete the others of its name.{dates}"
        )
    removed = {"antibodies and other features": n_features - len(features)} if n_features > len(features) else {}
    removed |= {
        "mitochondrial": int(mitochondrial.sum()),
        "too rarely expressed in the reference": int((~expressed & ~mitochondrial).sum()),
        "name repeated in the reference": int(nameless.sum()),
    }
    kept = expressed & ~mitochondrial & ~nameless
    if (excluded := kept & is_excluded(row_names(counts.genes), settings.exclude)).any():
        kept, removed["listed in genes.exclude"] = kept & ~excluded, int(excluded.sum())
    unmeasured, notes = _unmeasured(file, scan, detections, kept, settings)
    if unmeasured.any():
        kept, removed["not measured in a part of the reference"] = kept & ~unmeasured, int(unmeasured.sum())
    warnings += notes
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
    if len(sets := unlinked_types(groups)) > 1:
        warnings.append(
            f"{file.path}: type and batch are confounded, as these types share no batch: "
            f"{' against '.join(listing(cell_types[own]) for own in sets[:4])}. A batch's depth and its effect on each "
            "gene cannot be told from those types' own, so the shares of one set against another are uncertain. Add "
            "cells of some type from both batches, or unset reference.batch if all were sequenced alike."
        )
    tally = histogram[columns].tocoo()
    saved_names = table[kept & saved][["symbol", "id"]].to_numpy().ravel()
    summary = ReferenceSummary(
        cell_types=cell_types.tolist(),
        genes=table[kept].reset_index(drop=True),
        groups=groups,
        n_cells=n_cells,
        sums=sums,
        histogram=(tally.row.astype(np.int64), tally.col.astype(np.int64), tally.data),
        spared=None if spared is None else [name for name in saved_names if name],
        removed_genes=removed,
        left_out_types=cells.left_out_types,
        warnings=warnings,
    )
    return summary, columns


def _accumulate(
    scan: CountScan, detections: Detections, group_of_row: np.ndarray, n_groups: int, n_genes: int
) -> tuple[np.ndarray, sparse.csr_matrix]:
    """The summed counts of groups x genes, and the number of cells for genes x counts."""
    sums = np.zeros(n_groups * n_genes)
    common = np.zeros(_COMMON_COUNTS * n_genes, dtype=np.int64)
    histogram = sparse.csr_matrix((n_genes, MAX_COUNT + 1), dtype=np.int64)
    for tile in scan.tiles():
        detections.add(tile)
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


def _unmeasured(
    file: ReferenceCells, scan: CountScan, detections: Detections, among: np.ndarray, settings: Genes
) -> tuple[np.ndarray, list[str]]:
    """Those of the genes `among` the file's that some cells did not measure, and a note for each group of cells."""
    features, names = file.counts.genes.index.to_numpy(), shown_names(file.counts.genes)
    found = scan.blank_genes()[features]
    notes = [f"{file.path}: {blank_note(names[found])}"] if found.any() else []
    judged, found = np.flatnonzero(among & ~found), among & found
    for group, lacking in detections.unmeasured_among(features[judged]) if settings.drop_unmeasured else ():
        found[judged[lacking]] = True
        notes.append(f"{file.path}: {filled_note(names[judged[lacking]], group, 'other cells')}")
    return found, notes


def _check_values(file: ReferenceCells, scan: CountScan) -> None:
    cells, slot = file.groups, file.counts.slot
    batches = cells.obs.groupby("batch", observed=True).indices
    faults = {batch: fault for batch, members in batches.items() if (fault := scan.fault(cells.rows[members]))}
    if faults:
        where = f"in batch {listing(faults)}, " if len(faults) < len(batches) else ""
        raise UserError(f"{file.path}: {where}{slot} holds {next(iter(faults.values()))}")

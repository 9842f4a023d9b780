"""One pass over an assay's counts: its genes, the spots that have enough counts, and what they will cost."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.core.errors import UserError
from spotatlas.core.sparse_rows import row_sums, spans
from spotatlas.core.threads import in_threads
from spotatlas.inputs.genes.matching import GeneMatch
from spotatlas.store.sections import SectionStore, StoredSection

_CACHED_ENTRIES = 2**18


@dataclass(frozen=True)
class Survey:
    kept: pd.DataFrame  # section, barcode, row, total, checksum
    dropped: pd.DataFrame  # section, barcode, reason
    distinct_counts: int  # an upper bound on the different (section, gene, count) triples
    seen: pd.DataFrame  # sections x genes: the number of spots that have the gene
    gene_totals: np.ndarray


def survey(store: SectionStore, match: GeneMatch, *, min_counts: int) -> Survey:
    n_genes = len(match.names)
    sections = in_threads(lambda name: _section(name, store[name], match.columns[name]), match.columns)
    tables, seen, gene_totals, distinct = zip(*sections, strict=True)

    empty = [
        f"config/config.yaml: no spot of section '{table['section'][0]}' has spots.min_counts ({min_counts}) counts "
        f"over the {n_genes:,} shared genes; the most is {table['total'].max()}. Lower it, or remove the section."
        for table in tables
        if table["total"].max() < min_counts
    ]
    if empty:
        raise UserError(*empty)
    spots = pd.concat(tables, ignore_index=True)
    enough = spots["total"] >= min_counts
    reason = (
        "no counts over the shared genes" if min_counts == 1 else f"under {min_counts} counts over the shared genes"
    )
    dropped = spots.loc[~enough, ["section", "barcode"]].assign(reason=reason)
    return Survey(
        spots[enough],
        dropped,
        sum(distinct),
        pd.DataFrame(np.array(seen), list(match.columns)),
        np.sum(gene_totals, axis=0),
    )


def _section(name: str, stored: StoredSection, columns: np.ndarray) -> tuple[pd.DataFrame, np.ndarray, np.ndarray, int]:
    """Its spots, each gene's spots and counts, and a bound on its different pairs of a gene and a count."""
    # Any other counts give a spot another sum with these weights, but for a chance of under one in a billion.
    weights = np.frombuffer(hashlib.shake_128().digest(8 * len(columns)), "<u8")
    (seen, largest), gene_totals = np.zeros((2, len(columns)), np.int32), np.zeros(len(columns))
    totals, checksums = [], []
    for block in stored.counts(columns).blocks():
        totals.append(row_sums(block))
        for start, stop in spans(block.indptr, _CACHED_ENTRIES):
            pointers = block.indptr[start : stop + 1]
            values, genes = (each[pointers[0] : pointers[-1]] for each in (block.data, block.indices))
            part = sparse.csr_matrix(
                (values.astype(np.uint64), genes, pointers - pointers[0]), (stop - start, len(columns))
            )
            checksums.append(part @ weights)
            gene_totals += np.ones(stop - start, np.uint64) @ part
            genes = genes.astype(np.intp)
            np.maximum.at(largest, genes, values)
            seen += np.bincount(genes, minlength=len(columns))
    spots = stored.spots()[["barcode"]].assign(total=np.concatenate(totals), checksum=np.concatenate(checksums))
    return (
        spots.assign(section=name, row=np.arange(len(spots))),
        seen,
        gene_totals,
        int(np.minimum(largest, seen).sum()),
    )

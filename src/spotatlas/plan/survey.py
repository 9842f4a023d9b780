"""One pass over an assay's counts: its genes, the spots that have enough counts, and what they will cost."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pandas as pd

from spotatlas.core.errors import UserError
from spotatlas.inputs.genes.matching import GeneMatch
from spotatlas.inputs.sections.store import SectionStore


@dataclass(frozen=True)
class Survey:
    kept: pd.DataFrame  # section, barcode, row, total, checksum
    dropped: pd.DataFrame  # section, barcode, reason
    distinct_counts: int  # an upper bound on the different (section, gene, count) triples
    seen: pd.DataFrame  # sections x genes: the number of spots that have the gene
    gene_totals: np.ndarray


def survey(store: SectionStore, match: GeneMatch, *, min_counts: int) -> Survey:
    tables, distinct, n_genes = [], 0, len(match.names)
    seen_in, gene_totals = np.zeros((len(match.columns), n_genes), np.int32), np.zeros(n_genes)
    # Any other counts give a spot another sum with these weights, but for a chance of under one in a billion.
    weights = np.frombuffer(hashlib.shake_128().digest(8 * n_genes), "<u8")
    for (name, columns), seen in zip(match.columns.items(), seen_in, strict=True):
        totals, checksums, largest = [], [], np.zeros(n_genes, np.int32)
        for block in store[name].counts(columns).blocks():
            totals.append(np.asarray(block.sum(axis=1)).ravel())
            checksums.append(block.astype(np.uint64) @ weights)
            np.maximum.at(largest, block.indices, block.data)
            seen += np.bincount(block.indices, minlength=n_genes)
            gene_totals += np.bincount(block.indices, block.data, minlength=n_genes)
        distinct += int(np.minimum(largest, seen).sum())
        spots = (
            store[name].spots()[["barcode"]].assign(total=np.concatenate(totals), checksum=np.concatenate(checksums))
        )
        tables.append(spots.assign(section=name, row=np.arange(len(spots))))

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
    return Survey(spots[enough], dropped, distinct, pd.DataFrame(seen_in, list(match.columns)), gene_totals)

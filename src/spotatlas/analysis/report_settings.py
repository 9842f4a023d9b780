"""Find the columns and the genes that `report` names. The plan refuses a name that no section has."""

from collections.abc import Iterable

import pandas as pd

from spotatlas.analysis.column_values import find_column
from spotatlas.config import Report
from spotatlas.core.errors import UserError
from spotatlas.core.messages import choices
from spotatlas.inputs.genes.names import ensembl_id, shown_names
from spotatlas.inputs.genes.spelling import as_r_spells, undecorated
from spotatlas.store.sections import SectionStore


def gene_columns(wanted: Iterable[str], genes: pd.DataFrame) -> dict[str, int]:
    """Where a section's `genes` have each wanted one, by ID, by symbol, or by symbol in any spelling."""
    ids, symbols = genes["id"].tolist(), genes["symbol"].tolist()
    plain = [as_r_spells(symbol).casefold() for symbol in undecorated(symbols)]
    columns = {}
    for name in wanted:
        for key, known in ((ensembl_id(name), ids), (name, symbols), (as_r_spells(name).casefold(), plain)):
            if key and key in known:
                columns[name] = known.index(key)
                break
    return columns


def check_report(report: Report, store: SectionStore, sheet_columns: Iterable[str]) -> None:
    problems = [*_unknown_columns(report.columns, store, sheet_columns), *_unknown_genes(report.genes, store)]
    if problems:
        raise UserError(*(f"config/config.yaml: {problem}" for problem in problems))


def _unknown_columns(missing: list[str], store: SectionStore, sheet_columns: Iterable[str]) -> list[str]:
    known = dict.fromkeys(["section", "assay", "mapped_counts", *sheet_columns])
    for section in store.names:
        if missing := [name for name in missing if not find_column(name, known)]:
            known |= dict.fromkeys(store[section].obs())
    return [
        f"report.columns names '{name}', which is no column of the sample sheet, of section_table or of any "
        f"section's obs. {choices(name, known)}"
        for name in missing
        if not find_column(name, known)
    ]


def _unknown_genes(missing: list[str], store: SectionStore) -> list[str]:
    for section in store.names:
        if missing:
            genes = store[section].genes()
            found = gene_columns(missing, genes)
            missing = [name for name in missing if name not in found]
    return [
        f"report.genes names '{name}', which no section has. {choices(name, shown_names(genes))}" for name in missing
    ]

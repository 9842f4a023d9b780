"""Tables of signatures: genes in rows, cell types in columns."""

import re
from itertools import islice
from pathlib import Path
from statistics import median_high

import numpy as np
import pandas as pd

from spotatlas.config.limits import MAX_CELL_TYPES, MAX_GENES, MIN_CELL_TYPES, MIN_SHARED_GENES
from spotatlas.core.errors import UserError
from spotatlas.core.files import write_csv
from spotatlas.core.messages import counted, listing
from spotatlas.core.numbers import NOT_GIVEN, is_given, read_numbers
from spotatlas.core.tables import ROWS_SEARCHED_FOR_HEADER, Row, readings, tabulate
from spotatlas.inputs.genes.names import dates_among, ensembl_id, gene_table
from spotatlas.inputs.genes.unmeasured import FEWEST_GENES
from spotatlas.inputs.tables.plain_signatures import read_plain

_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
_GENE_HEADERS = ("gene", "genes")
_SYMBOL_HEADER = re.compile(r"(gene|hgnc|mgi|feature|external.gene)?.?(symbol|name)?s?", re.I)
_STATISTIC = re.compile(
    r"(row|grand|gene|overall)?.?(total|sum|mean|average|median|max|variance|length)s?|base.?mean|entrez.*|gene.?id"
    r"|p.?val(ue)?(.?adj)?|p.?adj|fdr|(avg.)?log.?2?.?(fc|fold.?change)"
    # scanpy's, Seurat's and cell2location's own
    r"|n.?(cells|counts)(.by.counts)?|(total|mean|log1p.total|log1p.mean).counts|pct.(\d|dropout.*)|nonz.mean"
    r"|(dispersions|variances)(.norm)?|highly.variable.*|vst\..*|(stds|q\d\d)_per_cluster_mu_fg_.*",
    re.I,
)
_MOST_VALUES_NAMED = 5
_MOST_WAYS_JOINED = 6  # the sets of tables, out of three, that can lack a gene


def read_signatures(path: str | Path) -> pd.DataFrame:
    """Genes x cell types, as floats."""
    return signatures_and_notes(path)[0]


def signatures_and_notes(path: str | Path) -> tuple[pd.DataFrame, list[str]]:
    """The same, and notes on the columns that are no cell types and the genes that were not measured."""
    if (plain := read_plain(Path(path))) is not None and _is_faultless(plain):
        return plain, []
    header, rows = _header_and_rows(path)
    position = _gene_column(header, rows)
    others = [name for i, name in enumerate(header) if name and i != position and _is_no_type(name, i, rows)]
    types = [name for i, name in enumerate(header) if name and i != position and name not in others]
    _check_size(path, n_genes=len(rows), n_types=len(types), others=others)
    header[position] = " "  # cells are trimmed, so no type has this name
    text = tabulate(path, header, rows)
    genes = text.pop(" ")
    if partner := _other_name(genes, text[others]):
        others.remove(partner)
        genes = _joined(genes, text[partner])
    text = text[types]
    problems = [
        f"{path}, line {line}: the gene has no name. Name it, or delete the row."
        for line in genes.index[genes == ""][:1]
    ]
    if len(repeated := genes[genes.duplicated() & genes.ne("")].unique()):
        dates = " A spreadsheet has turned some names into dates." if dates_among(repeated) else ""
        problems.append(f"{path} repeats the gene {listing(repeated)}.{dates} Keep one row for each gene.")

    table = pd.DataFrame(read_numbers(text.to_numpy()), index=genes.tolist(), columns=text.columns)
    notes = []
    if (blank := _left_blank(table, text)).any():
        notes.append(
            f"{path}: left out {counted(blank.sum(), 'gene')} ({listing(table.index[blank], most=3)}) that some types "
            "have no value for, as after an outer join. If those values are zeros, write 0."
        )
        table, text = table[~blank], text[~blank]
    problems += _value_problems(path, table, text)
    if problems:
        raise UserError(*problems)
    note = f"{path}: left out the column {listing(others, most=20)}, which does not hold a cell type's mean counts."
    return table, [note, *notes] if others else notes


def write_signatures(table: pd.DataFrame, path: str | Path) -> None:
    write_csv(path, table.reset_index(names="gene", allow_duplicates=True), rounded=False)


def signature_genes(table: pd.DataFrame) -> pd.DataFrame:
    """`symbol`, `id` and `name` of each row."""
    return gene_table(table.index).assign(name=table.index.to_numpy())


def _is_faultless(table: pd.DataFrame) -> bool:
    """Whether the full reading would have nothing to leave out, note or refuse."""
    values, (n_genes, n_types) = table.to_numpy(), table.shape
    return bool(
        MIN_CELL_TYPES <= n_types <= min(n_genes, MAX_CELL_TYPES)
        and n_genes <= MAX_GENES
        and not any(name.lower() in _GENE_HEADERS or _STATISTIC.fullmatch(name) for name in table.columns)
        and not all(map(_NUMBER.fullmatch, table.columns))
        and (np.isfinite(values) & (values >= 0)).all()
        and values.any(axis=0).all()
    )


def _header_and_rows(path: str | Path) -> tuple[list[str], list[Row]]:
    for reading in readings(path):
        top = list(islice(reading, ROWS_SEARCHED_FOR_HEADER))
        if top and median_high(len(row.cells) for row in top) > 1:
            rows = top + list(reading)
            break
    else:
        raise UserError(
            f"{path} holds no table. It needs genes in rows and cell types in columns, separated by tabs, commas or "
            "semicolons."
        )
    if margin := min(next(i for i, cell in enumerate(row.cells) if cell) for row in top):
        rows = [Row(line, cells[margin:]) for line, cells in rows]
    width = median_high(len(row.cells) for row in rows)
    start = next(i for i, row in enumerate(rows) if len(row.cells) >= max(2, width - 1))
    # A title can be as wide as a narrow table's header.
    while start + 1 < len(rows) and len(rows[start].cells) < width and _has_no_numbers(rows[start + 1]):
        start += 1
    line, header = rows[start]
    has_corner = header[0].lower() in ("", *_GENE_HEADERS)
    if not has_corner and len(header) == width - 1:  # as R's write.table has it
        header = ["", *header]
    elif not has_corner and all(map(_NUMBER.fullmatch, header[1:])) and not "".join(header[1:]).isdigit():
        raise UserError(f"{path}, line {line}: these are values, not cell types. Add a header row that names them.")
    return header, [row for row in rows[start + 1 :] if row.cells != header]


def _gene_column(header: list[str], rows: list[Row]) -> int:
    """The one headed `gene`, or else the first. A type may be called so too."""
    headed = [i for i, name in enumerate(header) if name.lower() in _GENE_HEADERS]
    if headed and all(_NUMBER.fullmatch(row.cells[0]) for row in rows):
        return headed[0]
    return next((i for i in headed if _is_no_type(header[i], i, rows)), 0)


def _is_no_type(name: str, position: int, rows: list[Row]) -> bool:
    """Whether a column holds text, nothing, or a statistic of the genes. A type with a few words in it is an error."""
    cells = [row.cells[position] for row in rows[:: 1 + len(rows) // 500] if position < len(row.cells)]
    given = [cell for cell in cells if cell.lower() not in NOT_GIVEN]
    is_text = 2 * sum(bool(_NUMBER.fullmatch(cell.replace(" ", ""))) for cell in given) <= len(given)
    return bool(rows) and (is_text or bool(_STATISTIC.fullmatch(name)))


def _are_ids(names: pd.Series) -> bool:
    return bool(names.map(ensembl_id).ne("").mean() > 0.5)


def _other_name(genes: pd.Series, others: pd.DataFrame) -> str | None:
    """The column of symbols beside one of Ensembl IDs, or the reverse."""
    if _are_ids(genes):
        return next((key for key in others if _SYMBOL_HEADER.fullmatch(key) and not _are_ids(others[key])), None)
    return (
        None
        if genes.str.contains("|", regex=False).any()
        else next((key for key in others if _are_ids(others[key])), None)
    )


def _joined(first: pd.Series, second: pd.Series) -> pd.Series:
    symbols, ids = (second, first) if _are_ids(first) else (first, second)
    return (symbols.where(is_given(symbols), "") + "|" + ids.where(ids.map(ensembl_id).ne(""), "")).str.strip("|")


def _has_no_numbers(row: Row) -> bool:
    return not any(map(_NUMBER.fullmatch, row.cells))


def _check_size(path: str | Path, *, n_genes: int, n_types: int, others: list[str]) -> None:
    size = f"{path} has {counted(n_genes, 'row')} and {counted(n_types, 'column')} of values"
    size += f" (not counting {listing(others)}, without mean counts)" if others else ""
    if n_types > n_genes and n_types >= MIN_SHARED_GENES:
        raise UserError(f"{size}, so it looks transposed. Put genes in rows and cell types in columns.")
    if not MIN_CELL_TYPES <= n_types <= MAX_CELL_TYPES:
        raise UserError(f"{size}. Give one column for each of {MIN_CELL_TYPES} to {MAX_CELL_TYPES} cell types.")
    if not 1 <= n_genes <= MAX_GENES:
        raise UserError(f"{size}. Give one row for each gene, up to the limit of {MAX_GENES:,}.")


def _left_blank(table: pd.DataFrame, text: pd.DataFrame) -> np.ndarray:
    """The genes that the same few sets of types have no value for. Scattered blanks are zeros, or mistakes."""
    rows = np.array(table.isna().any(axis="columns"))
    if FEWEST_GENES <= rows.sum() < len(rows):
        blank = ~text[rows].apply(is_given).to_numpy(bool)
        if len(np.unique(blank, axis=0)) <= _MOST_WAYS_JOINED and blank.any(axis=1).all():
            return rows
    return np.zeros_like(rows)


def _value_problems(path: str | Path, table: pd.DataFrame, text: pd.DataFrame) -> list[str]:
    values = table.to_numpy()
    wordy = np.isnan(values).all(axis=0)
    problems = [
        f"{path}: the column '{name}' holds no plain numbers ({listing(text[name][:2])}). Write them as 0 or 1234.5, "
        "with no thousands separator."
        for name in table.columns[wordy]
    ]
    bad = np.argwhere(~(np.isfinite(values) & (values >= 0)) & ~wordy)
    for row, column in bad[:_MOST_VALUES_NAMED]:
        cell = text.iat[row, column]
        if values[row, column] < 0:
            cause = f"is negative ({cell}), so the table looks normalised or scaled. Give mean counts per cell"
        else:
            cause = f"is {repr(cell) if cell else 'empty'}. Give a number such as 0 or 1234.5, or delete the gene's row"
        problems.append(
            f"{path}, line {text.index[row]}: the value of gene '{table.index[row]}' for type "
            f"'{table.columns[column]}' {cause}."
        )
    if len(bad) > _MOST_VALUES_NAMED:
        problems.append(f"{path}: the same goes for {counted(len(bad) - _MOST_VALUES_NAMED, 'more value')}.")
    if len(silent := table.columns[(values == 0).all(axis=0)]):
        problems.append(f"{path}: the type {listing(silent)} is zero for every gene. Delete its column.")
    return problems

"""Choose the reference's cells, and group them by type, batch and covariates."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.config import Reference
from spotatlas.config.limits import MAX_CELL_TYPES, MIN_CELL_TYPES
from spotatlas.core.errors import UserError
from spotatlas.core.messages import choices, counted, listing
from spotatlas.core.numbers import MISSING
from spotatlas.inputs.matrices.columns import as_text


@dataclass(frozen=True)
class CellGroups:
    rows: np.ndarray
    """The kept cells' rows in the file."""
    obs: pd.DataFrame
    """For those cells: categorical `label`, `batch`, `covariate_0` and so on, each with sorted, used categories."""
    left_out_types: dict[str, str]
    warnings: list[str]


def choose_cells(path: Path, obs: pd.DataFrame, reference: Reference) -> CellGroups:
    columns = {"label": (reference.label, "reference.label")}
    if reference.batch:
        columns["batch"] = (reference.batch, "reference.batch")
    columns |= {f"covariate_{i}": (name, "reference.covariates") for i, name in enumerate(reference.covariates)}
    table = pd.DataFrame({"label": "", "batch": "all"}, index=obs.index)
    problems: list[str] = []
    for key, (column, setting) in columns.items():
        if column in obs:
            table[key] = as_text(obs[column]).to_numpy()
        else:
            problems.append(f"{path} has no column '{column}'. {choices(column, obs)} Set {setting} to the right one.")
    if repeated := pd.Series([column for column, _ in columns.values()]).value_counts().loc[lambda n: n > 1].to_dict():
        problems.append(
            f"{path}: the column {listing(repeated)} is named more than once among reference.label, "
            "reference.batch and reference.covariates. Name it once."
        )
    if problems:
        raise UserError(*problems)

    warnings = []
    labelled = ~table["label"].str.lower().isin(MISSING)
    if not labelled.all():
        warnings.append(
            f"{path}: left out {counted((~labelled).sum(), 'cell')} with no label in obs['{reference.label}']."
        )
    _check_type_names(path, set(table["label"][labelled]), reference)
    # A type is left out under its old name, even if it would be merged into one that stays.
    renamed = {old: new for old, new in reference.rename_types.items() if old not in reference.exclude_types}
    table["label"] = table["label"].map(renamed).fillna(table["label"]) if renamed else table["label"]
    sizes = table["label"][labelled].value_counts().sort_index()
    left_out = _left_out_types(path, sizes, reference)
    rows = np.flatnonzero(labelled & ~table["label"].isin(left_out))
    table = table.iloc[rows]

    for key, (column, setting) in list(columns.items())[1:]:
        if (n_levels := table[key].nunique()) > len(table) / 2:
            problems.append(
                f"{path}: obs['{column}'] has {n_levels:,} different values for {len(table):,} cells, so it "
                f"describes single cells, not groups of them. Set {setting} to a column such as the 10x reaction or "
                "the donor."
            )
        if n_blank := int(table[key].eq("").sum()):
            warnings.append(
                f"{path}: obs['{column}'] is empty for {counted(n_blank, 'cell')}, now a group of their own."
            )
    if problems:
        raise UserError(*problems)
    warnings += _design_warnings(path, table, reference)
    return CellGroups(rows, table.astype("category"), left_out, warnings)


def _check_type_names(path: Path, names: set[str], reference: Reference) -> None:
    new_names = set(reference.rename_types.values())
    listed = {"rename_types": reference.rename_types, "exclude_types": set(reference.exclude_types) - new_names}
    problems = [
        f"{path}: obs['{reference.label}'] has no type '{name}'. {choices(name, sorted(names))} Correct "
        f"reference.{key}."
        for key, given in listed.items()
        for name in sorted(given)
        if name not in names
    ]
    if problems:
        raise UserError(*problems)


def _left_out_types(path: Path, sizes: pd.Series, reference: Reference) -> dict[str, str]:
    left_out = {
        name: f"{counted(size, 'cell')}, and reference.min_cells is {reference.min_cells}"
        for name, size in sizes[sizes < reference.min_cells].items()
    } | dict.fromkeys(reference.exclude_types, "listed in reference.exclude_types")
    n_kept = len(sizes.index.difference(list(left_out)))
    if not MIN_CELL_TYPES <= n_kept <= MAX_CELL_TYPES:
        after = f", of which {n_kept} remain after reference.min_cells and reference.exclude_types" if left_out else ""
        raise UserError(
            f"{path}: obs['{reference.label}'] has {counted(len(sizes), 'cell type')} "
            f"({listing(sizes.index) or 'all empty'}){after}. There must be {MIN_CELL_TYPES} to {MAX_CELL_TYPES}. Set "
            "reference.label to the column of cell types."
        )
    return left_out


def _design_warnings(path: Path, table: pd.DataFrame, reference: Reference) -> list[str]:
    warnings = []
    n_batches = table.groupby("label")["batch"].nunique()
    if table["batch"].nunique() > 1 and len(confined := n_batches.index[n_batches == 1]):
        warnings.append(
            f"{path}: {counted(len(confined), 'type')} found in one batch only ({listing(confined, most=10)}). "
            "Such a type's signature cannot be told from that batch's technical effects."
        )
    names = n_batches.index.to_series()
    warnings += [
        f"{path}: the types {listing(alike)} differ only in letter case or spacing, and are mapped apart. If they are "
        "one type, merge them in reference.rename_types."
        for _, alike in names.groupby(names.str.casefold().str.replace(r"[\s_]+", "", regex=True))
        if len(alike) > 1
    ]
    if n_batches.index.str.isdigit().all():
        warnings.append(
            f"{path}: the types in obs['{reference.label}'] are numbers, and the results will be named so. "
            "Name them in reference.rename_types. If SeuratDisk lost their names, give the .rds file instead."
        )
    return warnings

"""The column names that the results use themselves, and what becomes of a user's column that has one."""

from collections.abc import Collection, Iterable

ATLAS_COLUMNS: tuple[str, ...] = ("section", "barcode", "chunk", "assay", "mapped_counts", "detection", "nuclei")
ATLAS_COLUMNS += ("unknown_share", "main_type", "second_type", "spot_class")
SUMMARY_COLUMNS = ("cell_type", "n_spots", "proportion", "cells_per_spot", "cells")  # of tables/section_summary.csv
REFUSED_IN_SHEET = ("barcode", "chunk")  # these would be taken for the atlas's own


def sheet_name(column: str, taken: Collection[str]) -> str:
    """What a descriptive column is called in a table that has the columns `taken`."""
    return f"sheet_{column}" if column in taken else column


def original_name(column: str) -> str:
    """What a section's own obs column is called in the atlas, if the atlas has another of that name."""
    return f"original_{column}"


def name_clashes(source: str, columns: Iterable[str]) -> list[str]:
    """A problem for each descriptive column that can keep neither its name nor the one that it would be given."""
    columns = list(columns)
    return [
        f"{source}: the results have their own column '{column}', so yours would become '{renamed}', which you have "
        "too. Rename one of the two."
        for column in columns
        if (renamed := sheet_name(column, ATLAS_COLUMNS + SUMMARY_COLUMNS)) != column and renamed in columns
    ]

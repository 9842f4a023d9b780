"""The libraries of a `spaceranger aggr` run, and the rows of the sample sheet that stand for them."""

from pathlib import Path

import pandas as pd

from spotatlas.config.reserved import REFUSED_IN_SHEET, original_name
from spotatlas.config.sheet import OWN_COLUMNS, numbers_if_plain
from spotatlas.core.errors import UserError
from spotatlas.core.messages import choices, listing
from spotatlas.core.tables import read_table

_PATHS = ["molecule_h5", "cloupe_file", "spatial_folder"]


def read_libraries(path: Path) -> pd.DataFrame:
    """The user's own columns, by library. The first row's barcodes end in -1, the second's in -2, and so on."""
    table = read_table(path, required=["library_id"], optional=_PATHS)
    names = table.pop("library_id")
    if len(wrong := names.index[names.eq("") | names.duplicated()]) or not len(names):
        raise UserError(
            f"{path}{f', line {wrong[0]}' if len(wrong) else ''}: each library needs a row with a library_id of its "
            "own. Restore the file as Space Ranger wrote it."
        )
    own = table.drop(columns=_PATHS, errors="ignore")
    own = own.rename(columns={column: original_name(column) for column in (*OWN_COLUMNS, *REFUSED_IN_SHEET)})
    return pd.DataFrame({column: numbers_if_plain(own[column]) for column in own}, own.index).set_axis(names)


def with_libraries(sheet: pd.DataFrame, aggregations: dict[str, Path], *, source: str) -> pd.DataFrame:
    """The sheet with a row for each library. `aggregations` has the aggregation.csv of each path that has one."""
    files = sheet["path"].map(lambda path: aggregations[path].resolve() if path in aggregations else None)
    rows = []
    for row, file in zip(sheet.to_dict("records"), files, strict=True):
        if file is None:
            rows.append(row)
            continue
        libraries = read_libraries(aggregations[row["path"]])
        if row["section"] not in libraries.index and (files == file).sum() > 1:
            raise UserError(
                f"{source}: '{row['section']}' is no library of {aggregations[row['path']]}. "
                f"{choices(row['section'], libraries.index)} Name each section after its library_id, or give the run "
                "one row, which then stands for all its libraries."
            )
        names = [row["section"]] if row["section"] in libraries.index else libraries.index
        if row["image_path"] and len(names) > 1:
            raise UserError(
                f"{source}: '{row['section']}' stands for {len(names)} libraries, which cannot share an image_path. "
                "Give each library a row, with its library_id as the section."
            )
        further = [column for column in libraries if column.lower() not in sheet.columns.str.lower()]
        rows += [row | {"section": name} | {key: libraries.at[name, key] for key in further} for name in names]
    table = pd.DataFrame(rows)
    if len(repeated := table["section"][table["section"].duplicated()].unique()):
        raise UserError(
            f"{source}: {listing(repeated)} would name two sections, as the libraries of `spaceranger aggr` become "
            "sections. Rename one in the sheet or in aggregation.csv, and keep the order of that file's rows."
        )
    return table.fillna(dict.fromkeys(table.select_dtypes(object), ""))

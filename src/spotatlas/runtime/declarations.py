"""The config and the users' files, in the forms that rules declare."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel

from spotatlas.config import Settings
from spotatlas.config.sheet import SheetColumns, by_section, read_sheet
from spotatlas.core.errors import UserError
from spotatlas.core.units import GIB
from spotatlas.inputs.platforms.spaceranger_files import layouts
from spotatlas.inputs.platforms.table import H5AD, platform_of, source_files
from spotatlas.inputs.tables.aggregation import with_libraries
from spotatlas.inputs.tables.section_table import bare_sheet, described, read_section_table


def plain(settings: dict[str, Any]) -> dict[str, Any]:
    """Snakemake notices a change only in plain values."""
    return {name: value.model_dump() if isinstance(value, BaseModel) else value for name, value in settings.items()}


class UserFiles:
    """Only files that exist: a missing one is left for its stage to report, with the cure and the other problems."""

    def __init__(self, settings: Settings) -> None:
        self.samples: str | list[dict[str, str]] = settings.samples
        self.described: tuple[str, list[str]] | None = None
        rows, is_sheet = None, not platform_of(settings.samples).labels_sections
        if is_sheet:
            rows = _rows(settings.samples)
            self.samples = rows[["section", "path", "assay"]].to_dict("records")
        if settings.section_table:
            table = read_section_table(settings.section_table, section_key=settings.section_key)
            self.described = settings.section_table, list(table.index)
            rows = described(bare_sheet(table.index) if rows is None else rows, table)
        if rows is not None:
            rows = rows[~rows["section"].isin(settings.spots.exclude_sections)]
        self.sheet: SheetColumns | None = None if rows is None else rows.to_dict("list")
        self.scales = {} if rows is None else rows.set_index("section")["microns_per_pixel"].dropna().to_dict()
        paths = rows["path"] if rows is not None and is_sheet else [settings.samples]
        self.sections = [file for path in dict.fromkeys(paths) for file in source_files(path)] + _existing(
            settings.spots.exclude
        )
        cells = settings.reference.path
        self.reference = (source_files(cells) if cells else []) + _existing(settings.reference.metadata)
        self.extended = _existing(settings.mapping.extend)
        self.signatures = self.extended or _existing(settings.reference.signatures)
        self.nuclei = _existing(settings.nuclei.path)
        described_sections = by_section(self.sheet)
        self.images: dict[str, str] = {name: path for name, path in described_sections["image_path"].items() if path}
        self.image_files = _existing(*dict.fromkeys(self.images.values()))
        self.stated: list[str] = list(described_sections["cells_per_spot"].dropna().index)

    def reference_gib(self) -> float:
        """About what it would take as an .h5ad file. The other formats are compressed."""
        return sum(Path(path).stat().st_size * (1 if platform_of(path) is H5AD else 3) for path in self.reference) / GIB


def _rows(sheet: str) -> pd.DataFrame:
    """A row for each section."""
    is_folder = Path(sheet).is_dir()
    rows = bare_sheet([""], sheet) if is_folder else read_sheet(sheet)
    runs = {path: layouts(path) for path in dict.fromkeys(rows["path"]) if platform_of(path).reader == "spaceranger"}
    aggregations = {path: run.aggregation for path, found in runs.items() for run in found if run.aggregation}
    if is_folder and not aggregations:
        raise UserError(
            f"{sheet} is a folder, but has no matrix with an aggregation.csv, as `spaceranger aggr` writes. Set "
            "`samples` to a sample sheet that lists the sections."
        )
    return with_libraries(rows, aggregations, source=sheet) if aggregations else rows


def refuse_own_outputs(settings: Settings, outputs: Iterable[str]) -> None:
    """An output may be a folder."""
    ours = {Path(output).resolve() for output in outputs}
    for key, path in settings.files.items():
        if ours & {Path(path).resolve(), Path(path).resolve().parent}:
            raise UserError(
                f"config/config.yaml: {key} is {path}, which this run would replace. Copy that file elsewhere, and "
                "give the copy."
            )


def reading_gib(files: list[str]) -> float:
    """The memory that reading these needs. An R object's names and tables are held whole, though not its counts."""
    return 3 + 2 * max((Path(path).stat().st_size for path in files if platform_of(path).held_whole), default=0) / GIB


def _existing(*paths: str | None) -> list[str]:
    return [path for path in paths if path and Path(path).is_file()]

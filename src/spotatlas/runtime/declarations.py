"""The config and the users' files, in the forms that rules declare."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from spotatlas.config import Settings
from spotatlas.config.sheet import SheetColumns, read_sheet
from spotatlas.core.errors import UserError
from spotatlas.core.units import GIB
from spotatlas.inputs.sections.run_files import is_h5ad, is_rds, reference_files, source_files


def plain(settings: dict[str, Any]) -> dict[str, Any]:
    """Snakemake notices a change only in plain values."""
    return {name: value.model_dump() if isinstance(value, BaseModel) else value for name, value in settings.items()}


class UserFiles:
    """Only files that exist: a missing one is left for its stage to report, with the cure and the other problems."""

    def __init__(self, settings: Settings) -> None:
        self.sheet: SheetColumns | None = None
        self.samples: str | list[dict[str, str]] = settings.samples
        paths = [settings.samples]
        if settings.sheet:
            rows = read_sheet(settings.sheet)
            self.sheet, paths = rows.to_dict("list"), rows["path"]
            self.samples = rows[["section", "path", "assay"]].to_dict("records")
        self.sections = [file for path in paths for file in source_files(path)] + _existing(settings.spots.exclude)
        cells = settings.reference.path
        self.reference = (reference_files(cells) if cells else []) + _existing(settings.reference.metadata)
        self.extended = _existing(settings.mapping.extend)
        self.signatures = self.extended or _existing(settings.reference.signatures)
        self.nuclei = _existing(settings.nuclei.path)

    def reference_gib(self) -> float:
        """About what it would take as an .h5ad file. The other formats are compressed."""
        return sum(Path(path).stat().st_size * (1 if is_h5ad(path) else 3) for path in self.reference) / GIB


def refuse_own_outputs(settings: Settings, *outputs: str) -> None:
    given = {"mapping.extend": settings.mapping.extend, "reference.signatures": settings.reference.signatures}
    for key, path in given.items():
        for output in outputs:
            if path and Path(path).resolve() == Path(output).resolve():
                raise UserError(
                    f"config/config.yaml: {key} is {output}, which this run would replace. Copy that file elsewhere, "
                    "and give the copy."
                )


def reading_gib(files: list[str]) -> float:
    """The memory that reading these needs. An R object's names and tables are held whole, though not its counts."""
    return 3 + 2 * max((Path(path).stat().st_size for path in files if is_rds(path)), default=0) / GIB


def _existing(*paths: str | None) -> list[str]:
    return [path for path in paths if path and Path(path).is_file()]

"""The config and the users' files, in the forms that rules declare."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from spotatlas.config import Settings
from spotatlas.config.sheet import SheetColumns, read_sheet
from spotatlas.core.errors import UserError
from spotatlas.core.units import GIB
from spotatlas.inputs.sections.run_files import source_files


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
        self.reference = _existing(settings.reference.path)
        self.extended = _existing(settings.mapping.extend)
        self.signatures = self.extended or _existing(settings.reference.signatures)
        self.nuclei = _existing(settings.nuclei.path)

    def reference_gib(self) -> float:
        return sum(Path(path).stat().st_size for path in self.reference) / GIB


def refuse_own_outputs(settings: Settings, *outputs: str) -> None:
    given = {"mapping.extend": settings.mapping.extend, "reference.signatures": settings.reference.signatures}
    for key, path in given.items():
        for output in outputs:
            if path and Path(path).resolve() == Path(output).resolve():
                raise UserError(
                    f"config/config.yaml: {key} is {output}, which this run would replace. Copy that file elsewhere, "
                    "and give the copy."
                )


def _existing(*paths: str | None) -> list[str]:
    return [path for path in paths if path and Path(path).is_file()]

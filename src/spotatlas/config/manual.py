"""Writes the schema and the manual's page from the config model: `make generate`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from spotatlas.config.base import Group
from spotatlas.config.settings import Settings
from spotatlas.core.files import write_text

_INTRODUCTION = """\
# Configuration

<!-- `make generate` writes this page from src/spotatlas/config/. -->

config/config.yaml need hold only `mapping.cells_per_spot` or `nuclei.from_image`, and `reference.path` or
`reference.signatures`. In the tables, `mapping.engine` means the key `engine`, indented under `mapping:`.
Paths start from the folder where snakemake runs. An unknown key is an error. [Inputs](inputs.md) describes the sample
sheet.
"""


def _rows(group: type[Group], prefix: str) -> Iterator[tuple[str, str]]:
    for key, field in group.model_fields.items():
        kind: Any = field.annotation
        if isinstance(kind, type) and issubclass(kind, Group):
            yield from _rows(kind, f"{prefix}{key}.")
            continue
        default = json.dumps(field.default).strip('"')
        meaning = " ".join((field.description or "").split())
        if get_origin(kind) is Literal and not all(f"`{choice}`" in meaning for choice in get_args(kind)):
            meaning += f" One of {', '.join(f'`{choice}`' for choice in get_args(kind))}."
        yield prefix.partition(".")[0] or "Top level", f"| `{prefix}{key}` | `{default}` | {meaning} |"


def generated_files() -> dict[Path, str]:
    tables: dict[str, list[str]] = {}
    for heading, row in _rows(Settings, ""):
        tables.setdefault(heading, [f"\n## {heading}\n", "| Key | Default | Meaning |", "|---|---|---|"]).append(row)
    return {
        Path("config/config.schema.json"): json.dumps(Settings.model_json_schema(), indent=2) + "\n",
        Path("docs/configuration.md"): _INTRODUCTION + "".join(f"{row}\n" for rows in tables.values() for row in rows),
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        write_text(path, text)

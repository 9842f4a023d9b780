"""`spotatlas init`: a project folder that uses the installed workflow."""

from pathlib import Path

import pandas as pd

from spotatlas.core.errors import UserError
from spotatlas.core.files import write_text
from spotatlas.inputs.platforms.table import platform_of, source_files

WORKFLOW = Path(__file__).parents[1] / "workflow"
SNAKEFILE = str(WORKFLOW / "Snakefile")

_PROJECT_SNAKEFILE = """\
# The workflow itself is in the installed package. Its settings are in config/config.yaml.
import spotatlas


include: spotatlas.SNAKEFILE


rule project:
    default_target: True
    input:
        rules.all.input,
"""


def init_project(folder: Path, *, runs: Path | None = None) -> list[Path]:
    """Write what is missing, and return what was there already and so was left alone."""
    templates = [path for part in ("config", "profiles") for path in (WORKFLOW / part).rglob("*") if path.is_file()]
    texts = {path.relative_to(WORKFLOW): path.read_text(encoding="utf-8") for path in templates}
    texts[Path("Snakefile")] = _PROJECT_SNAKEFILE
    if runs:
        texts[Path("config/samples.tsv")] = sheet_of(runs).to_csv(sep="\t", index=False)
    kept = [folder / name for name in texts if (folder / name).exists()]
    try:
        for name, text in texts.items():
            if folder / name not in kept:
                write_text(folder / name, text)
        for profile in (WORKFLOW / "profiles").iterdir():
            if not (folder / profile.name).exists():
                (folder / profile.name).symlink_to(f"profiles/{profile.name}")  # --profile does not look in profiles/
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}. Choose a folder that you may write in.") from None
    return kept


def sheet_of(runs: Path) -> pd.DataFrame:
    """A row for each Space Ranger run, .h5ad file or .rds file in a folder."""
    found = [
        path
        for path in sorted(runs.resolve().glob("[!.]*"))
        if (path.is_dir() or platform_of(path).labels_sections) and source_files(path)
    ]
    if not found:
        raise UserError(f"{runs} holds no Space Ranger runs and no .h5ad files. Give the folder above the runs.")
    return pd.DataFrame(
        {"section": [path.stem if platform_of(path).labels_sections else path.name for path in found], "path": found}
    )

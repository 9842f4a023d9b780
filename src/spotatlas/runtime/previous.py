"""The results of an earlier version of a model are fitted again, and kept in results/previous/."""

import filecmp
import os
import shutil
from pathlib import Path

import h5py

from spotatlas.core.files import atomic
from spotatlas.model.versions import MODEL_VERSIONS, VERSION_KEY

_NOT_KEPT = "work", "checkpoints", "previous"


def has_earlier_model(atlas: Path, extended: str | None) -> bool:
    """Whether another version of a model fitted the atlas. What it took from an extended atlas is never refitted."""
    models = _model_versions(atlas)
    taken = _model_versions(Path(extended)) if extended else {}
    return any(
        version != str(MODEL_VERSIONS.get(priors)) for name, (priors, version) in models.items() if name not in taken
    )


def _model_versions(atlas: Path) -> dict[str, tuple[str, str]]:
    """Each model's priors and version. Not through `AtlasFile`, since anndata would slow the start of every run."""

    def text(model: h5py.Group, key: str) -> str:
        return model[key].asstr()[()] if key in model else ""

    try:
        with h5py.File(atlas, "r", locking=False) as file:
            return {
                name: (text(model, "training/priors"), text(model, f"training/versions/{VERSION_KEY}"))
                for name, model in file["uns/spotatlas/models"].items()
            }
    except (OSError, KeyError):  # missing, damaged or no atlas
        return {}


def keep_as_previous(results: Path) -> None:
    """Give the results, with their counts, a second name in `previous`. They stay in place until they are replaced.

    What an earlier upgrade kept there becomes `previous/previous`.
    """
    previous = results / "previous"
    if (previous / "atlas.h5ad").exists() and filecmp.cmp(results / "atlas.h5ad", previous / "atlas.h5ad"):
        return
    with atomic(previous) as partial:
        for part, left_out in ((".", _NOT_KEPT), ("work/sections", ()), ("previous", ())):
            if (results / part).exists():
                ignore = shutil.ignore_patterns(".*", *left_out)
                shutil.copytree(results / part, partial / part, symlinks=True, ignore=ignore, copy_function=_link)


def _link(source: str, copy: str) -> None:
    """A hard link takes no space, and is safe because no result is ever changed in place."""
    try:
        os.link(source, copy)
    except OSError:  # not every file system has them
        shutil.copy2(source, copy)

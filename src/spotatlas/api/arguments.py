"""Between a notebook's arguments and the workflow's config: settings go one way, and messages come back the other."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spotatlas.config import Settings
from spotatlas.core.errors import UserError
from spotatlas.core.messages import choices

_HEADINGS = ("reference", "genes", "spots", "mapping", "nuclei", "chunking", "analysis", "output")
# These have arguments of their own, or mean nothing outside the workflow.
_NOT_SETTINGS = re.compile(
    r"reference\.(path|signatures|metadata)|spots\.(hd_bin_um|segmented)|mapping\.pilot|analysis\.(?!presence_share).*"
)
_CONFIG_KEYS = [
    (heading, key)
    for heading in _HEADINGS
    for key in getattr(Settings.model_fields[heading].annotation, "model_fields", ())
]
_KEYS = [place for place in _CONFIG_KEYS if not _NOT_SETTINGS.fullmatch(".".join(place))]
# Each key with its heading, as in `reference_layer`.
_LONG_NAMES = {f"{heading}_{key}": (heading, key) for heading, key in _KEYS}


def as_config(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`max_steps=9`, `mapping_max_steps=9` and `mapping={'max_steps': 9}` are one setting."""
    flat: list[tuple[str, Any]] = []
    for name, value in settings.items():
        is_group = name in _HEADINGS and isinstance(value, Mapping)
        flat += [(f"{name}_{key}", each) for key, each in value.items()] if is_group else [(name, value)]
    config: dict[str, Any] = {heading: {} for heading in _HEADINGS}
    for name, value in flat:
        if name == "seed":
            config[name] = value
            continue
        heading, key = _place_of(name)
        if key in config[heading]:
            raise UserError(f"{_argument(heading, key)} is given twice. Keep one.")
        config[heading][key] = str(value) if isinstance(value, Path) else value
    return config


def _place_of(name: str) -> tuple[str, str]:
    places = [_LONG_NAMES[name]] if name in _LONG_NAMES else [place for place in _KEYS if place[1] == name]
    if len(places) > 1:
        raise UserError(f"Say which {name} you mean: {' or '.join(map('_'.join, places))}.")
    if not places and any(name in (key, f"{heading}_{key}") for heading, key in _CONFIG_KEYS):
        raise UserError(f"'{name}' is a setting of the workflow alone. Leave it out, or run the workflow.")
    if not places:
        known = ["seed", "section_key", *(_argument(*place) for place in _KEYS)]
        raise UserError(f"deconvolve has no setting '{name}'. {choices(name, known)}")
    return places[0]


def _argument(heading: str, key: str) -> str:
    """The key alone, if that is clear."""
    is_clear = heading not in ("nuclei", "output") and sum(other == key for _, other in _KEYS) == 1
    return key if is_clear else f"{heading}_{key}"


def reworded(message: str, files: Mapping[Path, str]) -> str:
    """A message of the workflow's, in the terms of the call. `files` has the argument that each was written from."""
    for path, argument in files.items():
        message = re.sub(rf"{re.escape(str(path))}(, line \d+)?", f"`{argument}`", message)
    for heading, key in _KEYS:
        message = re.sub(rf"(?<![\w/]){heading}\.{key}\b", _argument(heading, key), message)
    for pattern, plain in (
        (r"config/config\.yaml: | in config/config\.yaml", ""),
        (r"Set `samples` to such a file, and section_key", "Set section_key"),
        (r"Give their own folders; .* beside the matrix", "Set section_key to the column that tells them apart"),
        (r"save the file again with them", "put them in X or in a layer"),
        (r"reference\.path\b", "`reference`"),
        (r"results/dropped_spots\.csv", "uns['dropped_spots']"),
        (r"results/plan\.txt", "uns['plan']"),
        (r"assay in the sample sheet", "value in obs['assay']"),
        (r"from the sample sheet", "from `spatial`"),
        (r"and run again\. Finished work is kept\.", "or set the environment variable TMPDIR to a larger disk."),
        (r"(\bto |: )(null|true|false)\b", _as_python),
    ):
        message = re.sub(pattern, plain, message)
    return message


def _as_python(found: re.Match[str]) -> str:
    return found[1].replace(": ", "=") + found[2].replace("null", "none").capitalize()

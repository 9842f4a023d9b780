"""Between a notebook's arguments and the workflow's config."""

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
_OTHER_NAMES = {
    "reference.path": "`reference`",
    "results/dropped_spots.csv": "uns['dropped_spots']",
    "results/plan.txt": "uns['plan']",
    "`samples`": "`spatial`",
    "the sample sheet": "the obs of `spatial`",
}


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


def with_arguments(message: str) -> str:
    """A message of the workflow's, and what the settings and files that it names are called in this call."""
    names = {f"{heading}.{key}": _argument(heading, key) for heading, key in _KEYS} | _OTHER_NAMES
    named = [f"{name} is {ours}" for name, ours in names.items() if re.search(rf"{re.escape(name)}(?!\w)", message)]
    return f"{message} (In this call, {', and '.join(named)}.)" if named else message

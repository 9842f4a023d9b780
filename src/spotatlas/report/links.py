"""Links from the sections and types that a check names to the maps that show what it saw."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from spotatlas.core.messages import listing

_BESIDE = {"markers": "marker1", "flat_types": "uncertainty"}


def map_link(**view: str) -> str:
    """assets/js/view.js lists what a view can hold."""
    return "#" + urlencode(view | {"at": "maps"})


def sections_of(body: str) -> list[tuple[str, str]]:
    """The id of each section of the page, and its word in the bar at the top."""
    return [
        (name, word or name.title()) for name, word in re.findall(r'<section id="([\w-]+)"(?: data-nav="(.+?)")?', body)
    ]


@dataclass(frozen=True)
class Link:
    kind: str  # "section" or "type"
    name: str
    address: str


@dataclass(frozen=True)
class CheckLinks:
    sections: Sequence[str]
    types: Sequence[str]
    has_unknown: bool = False

    def faulted(self, check: Mapping[str, Any]) -> list[Link]:
        """All that it finds fault with, of which its reason may quote only the first few."""
        return [self._link(check["name"], kind, name) for kind, name in self._faulted(check)]

    def reason(self, check: Mapping[str, Any]) -> Iterator[str | Link]:
        """Its text in pieces, with a link in place of each quoted name."""
        # If a section and a type share a name, the later one counts.
        names = [*_each("section", self.sections), *_each("type", self.types), *self._faulted(check)]
        quoted = {text: (kind, name) for kind, name in names for text in (f"'{name}'", listing([name]))}
        pattern = "|".join(map(re.escape, sorted(quoted, key=len, reverse=True)))
        for place, piece in enumerate(re.split(f"({pattern})", check["reason"])):
            yield self._link(check["name"], *quoted[piece]) if place % 2 else piece

    def _faulted(self, check: Mapping[str, Any]) -> list[tuple[str, str]]:
        types = (name for name in check.get("cell_types", []) if name in self.types)
        return [*_each("section", check.get("sections", [])), *_each("type", types)]

    def _link(self, check: str, kind: str, name: str) -> Link:
        if kind == "type":
            view = {"map": f"type:{name}", "as": "proportion"} | (
                {"beside": _BESIDE[check]} if check in _BESIDE else {}
            )
        else:
            view = {"section": name} | self._section_map(check)
        return Link(kind, name, map_link(**view))

    def _section_map(self, check: str) -> dict[str, str]:
        if check == "spot_totals":
            return {"map": "total"}
        return {"map": "unknown"} if check == "reference_fit" and self.has_unknown else {}


def _each(kind: str, names: Iterable[str]) -> list[tuple[str, str]]:
    return [(kind, name) for name in names]

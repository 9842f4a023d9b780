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
        types = (name for name in check["cell_types"] if name in self.types)
        return list(self._links(check["name"], check["sections"], types))

    def reason(self, check: Mapping[str, Any]) -> Iterator[str | Link]:
        """Its text in pieces, with a link in place of each quoted name."""
        # If a section and a type share a name, the later one counts.
        links = [*self._links(check["name"], self.sections, self.types), *self.faulted(check)]
        quoted = {text: link for link in links for text in (f"'{link.name}'", listing([link.name]))}
        pattern = "|".join(map(re.escape, sorted(quoted, key=len, reverse=True)))
        for place, piece in enumerate(re.split(f"({pattern})", check["reason"])):
            yield quoted[piece] if place % 2 else piece

    def _links(self, check: str, sections: Iterable[str], types: Iterable[str]) -> Iterator[Link]:
        for name in sections:
            yield Link("section", name, map_link(section=name, **self._section_map(check)))
        beside = {"beside": _BESIDE[check]} if check in _BESIDE else {}
        for name in types:
            yield Link("type", name, map_link(**{"map": f"type:{name}", "as": "proportion"}, **beside))

    def _section_map(self, check: str) -> dict[str, str]:
        if check == "spot_totals":
            return {"map": "total"}
        return {"map": "unknown"} if check == "reference_fit" and self.has_unknown else {}

"""What several verdicts say of the reference."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from spotatlas.plan.schema import Plan

_MOST_PAIRS = 8


@dataclass(frozen=True)
class ReferenceEdits:
    """How this run's types can be changed. The config's keys do nothing to a table of signatures."""

    merge: str = "merge them with reference.rename_types"
    drop: str = "add it to reference.exclude_types"

    @property
    def for_pairs(self) -> str:
        return (
            "Interpret only the sum of each pair. List it under analysis.groups, and it gets a map and tests without a "
            f"new fit. Or, if the two are relatives, {self.merge}."
        )

    @classmethod
    def of(cls, plan: Plan) -> Self:
        edits = cls()
        if plan.signature_origin.method == "given":
            edits = cls("give them one column in the signatures", "delete its column from the signatures")
        refit = ", and unset mapping.extend" if plan.extends else ""
        return cls(edits.merge + refit, edits.drop + refit)


def pair_listing(pairs: Iterable[Sequence[str]]) -> str:
    """Each pair once, whichever way round."""
    named = list(dict.fromkeys("'{}' and '{}'".format(*sorted(pair)) for pair in pairs))
    rest = [f"and {len(named) - _MOST_PAIRS} more"] if len(named) > _MOST_PAIRS else []
    return "; ".join(named[:_MOST_PAIRS] + rest)

"""What has a share: the reference's types, the user's groups of them, and the populations that the reference lacks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from spotatlas.analysis.column_values import find_value
from spotatlas.core.errors import UserError
from spotatlas.core.messages import choices


@dataclass(frozen=True)
class Populations:
    """Tables of shares have a column for each, in this order."""

    types: Sequence[str]
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    unknown: Sequence[str] = ()

    @classmethod
    def read(cls, types: Sequence[str], groups: Mapping[str, Sequence[str]], unknown: Sequence[str] = ()) -> Self:
        """With the groups' types spelt as the reference spells them. A group that cannot be summed is refused."""
        spelt, problems = {}, []
        for name, members in groups.items():
            place = f"config/config.yaml: the group '{name}' of analysis.groups"
            spelt[name] = list(dict.fromkeys(find_value(member, types) or member for member in members))
            problems += [
                f"{place} names '{member}', which is not a cell type of the reference. {choices(member, types)}"
                for member in spelt[name]
                if member not in types
            ]
            if not name or name in types:
                problems.append(f"{place} needs a name that no cell type has. Rename it.")
            if not members or set(spelt[name]) == set(types):
                problems.append(f"{place} would have the same share everywhere. List some of the types, but not all.")
        if problems:
            raise UserError(*problems)
        return cls(types, spelt, unknown)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The `cell_type` and `kind` of each."""
        kinds = {"type": self.types, "group": self.groups, "unknown": self.unknown}
        return pd.DataFrame(
            [(name, kind) for kind, names in kinds.items() for name in names], columns=["cell_type", "kind"]
        )

    @property
    def names(self) -> list[str]:
        return list(self.table["cell_type"])

    def are(self, kind: str) -> np.ndarray:
        return (self.table["kind"] == kind).to_numpy()

    @cached_property
    def members(self) -> np.ndarray:
        """Populations x types: True for the types that a population is the sum of."""
        lists = [*([name] for name in self.types), *self.groups.values(), *([] for _ in self.unknown)]
        return np.array([[name in own for name in self.types] for own in lists])

    def shares(self, proportions: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        """Rows x populations. The types' shares are of the known cells, and the unknown ones' of all the RNA."""
        sums = proportions @ self.members[self.are("group")].T.astype(proportions.dtype)
        return np.hstack([proportions, sums, unknown])

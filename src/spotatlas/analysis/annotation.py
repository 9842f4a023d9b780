"""The spots' own labels, such as a pathologist's, as the config names them."""

import re
from collections.abc import Iterable

import pandas as pd

from spotatlas.analysis.column_values import find_column, find_value, labels
from spotatlas.config import Analysis
from spotatlas.core.errors import UserError
from spotatlas.core.messages import choices

MOST_LABELS = 50
_NO_LABEL = re.compile(r"(un|not[ _]?)(labell?ed|annotated|assigned)", re.IGNORECASE)


def clustering_named(within: str | None) -> str | None:
    """`regions` or `niches`, if `within` can mean one of the analysis's own clusterings."""
    return find_column(f"{within.lower().removesuffix('s')}s", ["regions", "niches"]) if within else None


def cluster_label(clustering: str, number: object) -> str:
    return f"{clustering.removesuffix('s').title()} {number}"


def own_labels(within: str | None, obs: pd.DataFrame) -> pd.Series | None:
    """The user's label of each spot, NaN where it has none. None if `within` is not set, or means our own clusters."""
    if not within or (clustering_named(within) and not find_column(within, obs.columns)):
        return None
    column = label_column(within, obs)
    found = labels(column)
    found = found.mask(found.isin([name for name in found.dropna().unique() if _NO_LABEL.fullmatch(name)]))
    if not 1 <= found.nunique() <= MOST_LABELS:
        raise UserError(
            f"config/config.yaml: analysis.within names '{column.name}', which has {found.nunique():,} different "
            f"labels. Name a column that sorts the spots into at most {MOST_LABELS} kinds."
        )
    return found


def label_column(within: str, obs: pd.DataFrame) -> pd.Series:
    """Each section may spell the header in its own way."""
    names = [name for name in obs.columns if find_column(within, [name])]
    if not names:
        raise UserError(
            f"config/config.yaml: analysis.within names '{within}', which is not an obs column of any section. "
            f"{choices(within, obs.columns)}"
        )
    first, *others = (obs[name].astype(object) for name in sorted(names, key=lambda name: name != within))
    for other in others:
        first = first.where(first.notna().groupby(obs["section"], observed=True).transform("any"), other)
    return first


def find_area(analysis: Analysis, label_names: Iterable[str], types: Iterable[str]) -> str:
    """What `distance_to` names, as it is spelt among the labels or, failing that, the types."""
    wanted, names = str(analysis.distance_to), [*label_names, *types]
    numbered = cluster_label(str(clustering_named(analysis.within)), wanted)  # 2 for Niche 2
    if found := find_value(wanted, names) or find_value(numbered, names):
        return found
    raise UserError(
        f"config/config.yaml: analysis.distance_to names '{wanted}', which is neither a label of analysis.within nor a "
        f"cell type. {choices(wanted, names)}"
    )

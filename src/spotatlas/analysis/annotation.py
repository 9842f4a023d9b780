"""The spots' own labels, such as a pathologist's: what each is made of, and which types mark it."""

import re

import numpy as np
import pandas as pd

from spotatlas.analysis.column_values import find_column, labels
from spotatlas.core.errors import UserError
from spotatlas.core.messages import choices

COLUMNS = ["label", "cell_type", "proportion", "auc", "auc_within_sections", "n_spots", "n_sections"]
LEAST_SPOTS = 5  # of a label in a section, for that section to have a composition there
_MOST_LABELS = 50
_NO_LABEL = re.compile(r"(un|not[ _]?)(labell?ed|annotated|assigned)", re.IGNORECASE)


def label_column(within: str, obs: pd.DataFrame, section: pd.Series) -> pd.Series:
    """Each section may spell the header in its own way."""
    names = [name for name in obs.columns if find_column(within, [name])]
    if not names:
        raise UserError(
            f"config/config.yaml: analysis.within names '{within}', which is not an obs column of any section. "
            f"{choices(within, obs.columns)}"
        )
    first, *others = (obs[name].astype(object) for name in sorted(names, key=lambda name: name != within))
    for other in others:
        first = first.where(first.notna().groupby(section, observed=True).transform("any"), other)
    return first


def spot_labels(column: pd.Series) -> pd.Series:
    """NaN for a spot that has none."""
    found = labels(column)
    found = found.mask(found.isin([name for name in found.dropna().unique() if _NO_LABEL.fullmatch(name)]))
    if not 1 <= found.nunique() <= _MOST_LABELS:
        raise UserError(
            f"config/config.yaml: analysis.within names '{column.name}', which has {found.nunique():,} different "
            f"labels. Name a column that sorts the spots into at most {_MOST_LABELS} kinds."
        )
    return found


def describe_labels(proportions: pd.DataFrame, label: pd.Series, section: pd.Series) -> pd.DataFrame:
    """A row for each label and type. All three arguments have a row for each spot."""
    given = label.notna().to_numpy()
    codes, names = pd.factorize(label[given], sort=True)
    values, sections = proportions[given], section[given].to_numpy()
    pooled = _auc(values.to_numpy(), codes, len(names))
    rows = values.groupby(sections).indices.values()
    by_section = pd.concat(_auc(values.iloc[own].to_numpy(), codes[own], len(names), LEAST_SPOTS) for own in rows)
    n_types = proportions.shape[1]
    return pd.DataFrame(
        {
            "label": np.repeat(names, n_types),
            "cell_type": np.tile(proportions.columns, len(names)),
            "proportion": values.groupby(codes).mean().to_numpy().ravel(),
            "auc": pooled.to_numpy().ravel(),
            "auc_within_sections": by_section.groupby(level=0).mean().to_numpy().ravel(),
            "n_spots": np.repeat(np.bincount(codes), n_types),
            "n_sections": np.repeat(pd.Series(sections).groupby(codes).nunique().to_numpy(), n_types),
        }
    )


def _auc(values: np.ndarray, codes: np.ndarray, n_labels: int, least: int = 1) -> pd.DataFrame:
    """Labels x types: the chance that a spot with the label has more of the type than a spot with another."""
    inside = np.bincount(codes, minlength=n_labels)
    outside = len(codes) - inside
    ranks = np.column_stack([np.bincount(codes, pd.Series(column).rank(), n_labels) for column in values.T])
    pairs = np.where(np.minimum(inside, outside) >= least, inside * outside, np.nan)
    return pd.DataFrame((ranks - (inside * (inside + 1) / 2)[:, None]) / pairs[:, None])


def label_means(proportions: pd.DataFrame, label: pd.Series, section: pd.Series) -> dict[str, pd.DataFrame]:
    """For each label, sections x types: the composition of the section's spots that have it."""
    groups = proportions.groupby([label.to_numpy(), section.to_numpy(object)])
    means = groups.mean()[groups.size() >= LEAST_SPOTS]
    return {str(name): table.droplevel(0) for name, table in means.groupby(level=0)}

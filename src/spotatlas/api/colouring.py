"""How one column of a figure colours its spots, and the key that says so."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from spotatlas.api.results import TYPE_SUFFIX, with_partitions
from spotatlas.atlas.format import storage_keys
from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.errors import UserError
from spotatlas.core.messages import choices
from spotatlas.report.colours import REGIONS, distinct

_UNITS = {"proportions": "Share of a spot's cells", "cells": "Cells in a spot"}
_UNKNOWN_UNIT = "Share of a spot's RNA"
_TOP_QUANTILE = 0.99  # so that a few spots do not darken all others
_NO_VALUE = "#d9d9d9"
_MOST_LABELS = 20
_INCHES_PER_LINE, _LETTERS_PER_LINE = 0.14, 24


@dataclass(frozen=True)
class Gradient:
    title: str
    values: np.ndarray  # for each spot of the atlas
    norm: Normalize
    cmap: str
    unit: str
    is_clipped: bool
    key_inches = 0.5

    def style(self, rows: slice) -> dict[str, Any]:
        cmap = colormaps[self.cmap].with_extremes(bad=_NO_VALUE)
        return {"array": np.ma.masked_invalid(self.values[rows]), "norm": self.norm, "cmap": cmap}

    def draw_key(self, axes: Axes) -> None:
        axes.set_axis_off()
        bar = axes.figure.colorbar(
            ScalarMappable(self.norm, self.cmap),
            cax=axes.inset_axes((0.1, 0.78, 0.8, 0.16)),
            orientation="horizontal",
            extend="max" if self.is_clipped else "neither",
            ticks=MaxNLocator(3),
        )
        bar.ax.tick_params(labelsize=7, length=2, width=0.5)
        bar.set_label(self.unit, fontsize=7, labelpad=2)
        bar.ax.spines["outline"].set_linewidth(0.5)


@dataclass(frozen=True)
class Categories:
    title: str
    codes: np.ndarray  # for each spot of the atlas
    colours: list[str]  # by code
    key: dict[int, str]  # the text for each code that is shown

    @property
    def key_inches(self) -> float:
        return 0.1 + _INCHES_PER_LINE * sum(1 + text.count("\n") for text in self.key.values())

    def style(self, rows: slice) -> dict[str, Any]:
        return {"facecolors": to_rgba_array(self.colours)[self.codes[rows]]}

    def draw_key(self, axes: Axes) -> None:
        axes.set_axis_off()
        patches = [Patch(facecolor=self.colours[code]) for code in self.key]
        style = {"fontsize": 7, "frameon": False, "handlelength": 0.8, "labelspacing": 0.3, "borderaxespad": 0}
        for text in axes.legend(patches, self.key.values(), loc="upper center", **style).get_texts():
            text.set_parse_math(False)


def colouring(
    atlas: AtlasFile, name: str, shown: np.ndarray, *, value: str, vmax: float | None, cmap: str
) -> Gradient | Categories:
    """By a cell type, an unknown population or a column of `obs`. One scale serves all the spots at `shown`."""
    if value not in _UNITS:
        raise UserError(f"value is '{value}'. Set it to 'proportions' or 'cells'.")
    if vmax is not None and not vmax > 0:
        raise UserError(f"vmax is {vmax}. Give the top of the scale, above 0.")
    if cmap not in colormaps:
        raise UserError(f"matplotlib has no colour map '{cmap}'. {choices(cmap, colormaps)}")
    # By name, since a user may have sorted the columns, or added some up.
    by_type, keys = atlas.table(value), dict(zip(atlas.cell_types, storage_keys(atlas.cell_types), strict=True))
    if (key := keys.get(name, name.removesuffix(TYPE_SUFFIX))) in by_type:
        return _gradient(name, by_type[key].to_numpy(float), shown, low=0, high=vmax, cmap=cmap, unit=_UNITS[value])
    unknown = atlas.table("unknown") if "unknown" in atlas.keys("obsm") else pd.DataFrame(index=atlas.obs.index)
    unknown = unknown.join(atlas.obs.filter(["unknown_share"]))
    if name in unknown:
        return _gradient(name, unknown[name].to_numpy(float), shown, low=0, high=None, cmap=cmap, unit=_UNKNOWN_UNIT)
    obs = with_partitions(atlas.obs, atlas)
    if name not in obs:
        known = map(str, by_type.columns.union(unknown.columns, sort=False).union(obs.columns, sort=False))
        raise UserError(f"{atlas.path} has no cell type or obs column '{name}'. {choices(name, known)}")
    column = obs[name]
    if is_numeric_dtype(column) and not is_bool_dtype(column):
        return _gradient(name, column.to_numpy(float, na_value=np.nan), shown, low=None, high=None, cmap=cmap, unit="")
    return _categories(name, pd.Categorical(column), shown)


def _categories(title: str, labels: pd.Categorical, shown: np.ndarray) -> Categories:
    """Unless there are too many, a label keeps its colour whichever sections are shown."""
    if len(labels.categories) > _MOST_LABELS:
        labels = labels.set_categories(labels[shown].remove_unused_categories().categories)
    if (n_labels := len(labels.categories)) > _MOST_LABELS:
        raise UserError(
            f"obs['{title}'] has {n_labels:,} values in these sections, and only {_MOST_LABELS} colours can be told "
            "apart. Choose another column, or fewer sections."
        )
    codes, names = np.where(labels.isna(), n_labels, labels.codes), [*map(str, labels.categories), "no value"]
    key = {code: textwrap.fill(names[code], _LETTERS_PER_LINE) for code in np.unique(codes[shown])}
    return Categories(title, codes, [*distinct(REGIONS, n_labels), _NO_VALUE], key)


def _gradient(
    title: str, values: np.ndarray, shown: np.ndarray, *, low: float | None, high: float | None, cmap: str, unit: str
) -> Gradient:
    seen = values[shown][np.isfinite(values[shown])]
    if not len(seen):
        raise UserError(f"'{title}' has no values in these sections. Choose other sections.")
    low = float(seen.min()) if low is None else low
    if high is None:
        high = next(float(top) for top in (np.quantile(seen, _TOP_QUANTILE), seen.max(), low + 1) if top > low)
    return Gradient(title, values, Normalize(low, high), cmap, unit, bool(seen.max() > high))

"""Notice several slides that were given as one section, whatever the format."""

import re

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from spotatlas.core.errors import UserError
from spotatlas.core.messages import counted, listing
from spotatlas.core.places import distinct_places
from spotatlas.inputs.matrices.columns import as_text
from spotatlas.store.records import Section

_SLIDE_COLUMN = re.compile(
    r"(original_)?(section|library|sample|slide|slice|batch|capture.?area)(.?(id|name))?|orig.ident", re.I
)
# A barcode of Visium or HD, or any name that ends in -1. What surrounds it tells the slides of a merged file apart.
_BARCODE = re.compile(r"[ACGTN]{12,}|s_\d+um_\d+_\d+|cellid_\d+")
_NUMBERED = re.compile(r"[^-]{4,}(?=-\d)")
_CURE = (
    "Each slide needs a section of its own. Set section_key to the column that tells them apart, with the merged file "
    "as `samples`; or give their own folders; or, for `spaceranger aggr`, put aggregation.csv beside the matrix."
)
_FEWEST_SPOTS, _MOST_JUDGED = 5, 10_000


def check_one_slide(section: Section, file: object) -> list[str]:
    """Refuse what is certain, and return a warning for what is likely."""
    barcodes, xy = section.spots["barcode"], section.spots[["x", "y"]]
    some = barcodes.sample(min(len(barcodes), _MOST_JUDGED), random_state=0).sort_index()
    affixes = pd.Series([name.replace(core, "...") for name in some if (core := _core(name))])
    forms = affixes.value_counts().loc[lambda sizes: sizes >= max(_FEWEST_SPOTS, sizes.max() / 20)]
    has_forms = 1 < len(forms) <= forms.max()
    if has_forms and (again := (cores := barcodes.map(_core)).duplicated() & cores.ne("")).sum() >= _FEWEST_SPOTS:
        apart = (xy - xy.groupby(cores).transform("first"))[again].abs().median()
        if (apart <= (xy.max() - xy.min()) / 2).all():
            raise UserError(
                f"{file} holds several slides, whose spots would lie on top of each other: the same barcodes come as "
                f"{listing(forms.index)}. {_CURE}"
            )
    sign = (f"its barcodes come as {listing(forms.index)}" if has_forms else "") or _named(section) or _stacked(section)
    return [f"Section '{section.name}' seems to hold several slides: in {file}, {sign}. {_CURE}"] if sign else []


def _core(barcode: str) -> str:
    match = _BARCODE.search(barcode) or _NUMBERED.match(barcode)
    return match[0] if match else ""


def _named(section: Section) -> str:
    for column in filter(_SLIDE_COLUMN.fullmatch, section.obs):
        if len(names := as_text(section.obs[column]).loc[lambda names: names != ""].unique()) > 1:
            return (
                f"the column '{column.removeprefix('original_')}' has {len(names):,} values ({listing(names, most=3)})"
            )
    return ""


def _stacked(section: Section) -> str:
    xy = section.spots[["x", "y"]].to_numpy()
    if len(xy) < 2 * _FEWEST_SPOTS:
        return ""
    places = distinct_places(xy)
    n_stacked = len(xy) - len(places)
    if {"array_row", "array_col"} <= set(section.obs):
        n_stacked = max(n_stacked, int(section.obs.duplicated(["array_row", "array_col"]).sum()))
    if n_stacked < len(xy) / 10 and len(places) > 2:
        some = places[:: max(1, len(places) // 5_000)]
        nearest, second = KDTree(places, balanced_tree=False).query(some, [2, 3])[0].T
        # On one grid, a spot's two nearest neighbours are equally far. A second grid puts a single one nearer.
        paired = (np.abs(nearest - np.median(nearest)) < 0.02 * nearest) & (second > 1.25 * nearest)
        overlapping = nearest < (section.spot_diameter or 0) / 2
        n_stacked = int(len(xy) * max(overlapping.mean(), paired.mean() * (paired.mean() > 0.5)) / 2)
    return f"{counted(n_stacked, 'spot')} lie on top of others" if n_stacked >= max(_FEWEST_SPOTS, len(xy) / 10) else ""

"""The maps that give each spot one number or one label. assets/js/layers.js draws whatever is listed here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from spotatlas.analysis.annotation import label_column, own_labels
from spotatlas.analysis.column_values import as_numbers, find_column, labels
from spotatlas.atlas.reader import AtlasFile
from spotatlas.config import Analysis, Report
from spotatlas.report import colours

PARTITIONS = {"regions": "Region", "niches": "Niche"}
_SPOT_CLASSES = {"singlet": "#1f5fa8", "doublet": "#44aa99", "mixed": "#cc6677", "unsure": "#f2c14e"}
_MOST_LABELS = 60
_MOST_NUMBERED_LABELS = 20  # a column of so few whole numbers is more likely clusters than a measure
_STEPS = 100  # at least so many lie between the ends of a scale


@dataclass(frozen=True)
class Graded:
    key: str
    title: str
    values: np.ndarray  # NaN where a spot has none
    decimals: int  # that are kept; -1 keeps tens
    unit: str  # of the legend
    suffix: str = ""  # of a spot's value. "%" writes a share as a percentage.
    ramp: Literal["viridis", "diverging"] = "viridis"
    ends: tuple[float, float] | None = None  # of the colour scale, unless it runs from 0 to the highest values
    is_fact: bool = False  # a spot's readout always has it
    is_users: bool = False


@dataclass(frozen=True)
class Labelled:
    key: str
    title: str
    codes: np.ndarray  # places in `colours`, or -1
    colours: Mapping[str, str]  # by label
    missing: str = "no label"
    of_types: bool = False
    is_users: bool = False
    is_fact = True


Layer = Graded | Labelled


def result_layers(atlas: AtlasFile, totals: np.ndarray, type_colours: Mapping[str, str]) -> Iterator[Layer]:
    """What the fit says of a spot as a whole. `totals` are its cells."""
    obs, by_type = atlas.obs, {name: type_colours[name] for name in atlas.cell_types}
    decimals = int(np.clip(np.ceil(np.log10(30 / (np.median(totals) or 1))), 0, 4))
    yield Graded("total", "Total cells", totals, decimals, "Cells per spot", " cells", is_fact=True)
    yield _known_labels("dominant", "Main type", obs["main_type"], by_type, of_types=True)
    yield _known_labels("second_type", "Second type", obs["second_type"], by_type, of_types=True)
    yield _known_labels("spot_class", "Spot class", obs["spot_class"], _SPOT_CLASSES)
    if "nuclei" in obs and pd.api.types.is_float_dtype(obs["nuclei"]):
        yield Graded("nuclei", "Counted nuclei", obs["nuclei"].to_numpy(), 0, "Nuclei per spot")
    if populations := unknown_populations(atlas):
        unit = "Share of the spot's RNA"
        yield Graded("unknown", "Unknown cells", obs["unknown_share"].to_numpy(), 2, unit, "%", is_fact=True)
        shares = atlas.table("unknown")
        for each in populations:
            title = f"{each['name']} ({', '.join(each['genes'][:3])})"
            yield Graded(each["name"], title, shares[each["name"]].to_numpy(), 2, unit, "%")


def unknown_populations(atlas: AtlasFile) -> list[dict[str, Any]] | None:
    """The rows of tables/unknown_types.csv. None under cell2location's priors, whose fit sets no cells apart."""
    rows = [row | {"genes": row["genes"].split(", ")} for row in atlas.unknown_types.to_dict("records")]
    return rows if rows or any(model.tuned for model in atlas.models) else None


def analysis_layers(
    by_spot: Mapping[str, np.ndarray], palettes: Mapping[str, Sequence[str]], analysis: Analysis
) -> Iterator[Layer]:
    for key, noun in PARTITIONS.items():
        named = {f"{noun} {number}": colour for number, colour in enumerate(palettes[key], start=1)}
        yield Labelled(key, f"{noun}s", by_spot[key].astype(int) - 1, named)
    if "distance_um" in by_spot and np.isfinite(distances := by_spot["distance_um"]).any():
        reach = float(np.quantile(np.abs(distances[np.isfinite(distances)]), 0.9)) or 1
        title, unit = f"Distance from {analysis.distance_to}", "Micrometres from its edge, negative inside"
        yield Graded("distance", title, distances, 0, unit, " µm", "diverging", (-reach, reach), is_fact=True)


def users_layers(atlas: AtlasFile, analysis: Analysis, shown: Report) -> Iterator[Layer]:
    """The labels of `analysis.within`, and those of `report.columns` that vary within a section."""
    obs, within = atlas.obs, analysis.within
    if (given := own_labels(within, obs)) is not None:
        yield _own_labels("labels", str(within), given)
    for name in dict.fromkeys(shown.columns):
        if not find_column(name, obs.columns) or (within and find_column(name, [within])):
            continue
        column = label_column(name, obs)
        if column.groupby(obs["section"], observed=True).nunique(dropna=False).max() == 1:
            continue
        numbers = as_numbers(column)
        if numbers is None or (numbers.nunique() <= _MOST_NUMBERED_LABELS and not (numbers % 1).any()):
            yield _own_labels(f"column:{name}", name, labels(column))
        else:
            yield _own_numbers(f"column:{name}", name, numbers.to_numpy(float))


def _known_labels(key: str, title: str, column: pd.Series, known: Mapping[str, str], **more: bool) -> Labelled:
    return Labelled(key, title, pd.Categorical(column, list(known)).codes, known, "none", **more)


def _own_labels(key: str, title: str, column: pd.Series) -> Labelled:
    """The commonest get the clearest colours."""
    commonest = column.value_counts().index
    palette = dict(zip(commonest[:_MOST_LABELS], colours.distinct(colours.REGIONS, _MOST_LABELS), strict=False))
    names = sorted(palette, key=lambda name: (len(name) if name.isdecimal() else np.inf, name.casefold()))
    missing = "no label" if len(commonest) <= _MOST_LABELS else "a rarer label, or none"
    codes = pd.Categorical(column, names).codes
    return Labelled(key, title, codes, {name: palette[name] for name in names}, missing, is_users=True)


def _own_numbers(key: str, title: str, values: np.ndarray) -> Graded:
    low, high = np.nanquantile(values, [0.005, 0.995])
    if low == high:
        low, high = np.nanmin(values), np.nanmax(values)
    # An outlier must not push the stored number beyond 32 bits.
    step = max((high - low) / _STEPS, (np.nanmax(values) - np.nanmin(values)) / 1e8) or 1
    decimals = int(np.ceil(-np.log10(step)))
    decimals = min(decimals, 20) if np.nansum(values % 1) else 0 if step < 10 else decimals
    ends = float(low), float(high)
    return Graded(key, title, values, decimals, title, ends=ends, is_fact=True, is_users=True)

"""Numbers turned into the positions and words that the template draws."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from spotatlas.analysis import sizes

_CURVE_POINTS = 200
_SAME_CONTRAST = ("label", "column", "assay", "condition")
_SAME_REFUSAL = ("label", "column", "assay", "note")


def loss_curve(fit: Mapping[str, Any]) -> dict[str, Any]:
    """In a box of 100 x 100. The height is the logarithm of the loss above its lowest, so that the end can be seen."""
    steps, losses = np.array(fit["loss_steps"], float), np.array(fit["losses"], float)
    if not len(losses):
        return {"points": "", "top": 0}
    excess = (losses - losses.min()) / abs(losses.min())
    top = max(0, int(np.ceil(np.log10(excess.max() + 1e-4))))
    heights = (np.log10(excess + 1e-4) + 4) / (top + 4)
    shown = np.unique(np.linspace(0, len(steps) - 1, _CURVE_POINTS).astype(int))
    points = zip(100 * steps[shown] / steps[-1], 100 - 100 * heights[shown], strict=True)
    return {"points": " ".join(f"{x:.1f},{y:.1f}" for x, y in points), "top": top}


def statistics(answers: Mapping[str, Any], types: list[str], rate: float) -> dict[str, Any]:
    """What the statistics' templates draw. In each list of contrasts, the one with most findings comes first."""

    def titled(contrasts: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        named = [each | {"title": _title(each, answers["design"]["trends"])} for each in contrasts]
        return sorted(named, key=lambda each: (not each["n_tested"], -each["n_found"]))

    genes = [
        each | {count: sum(own[count] for own in each["types"]) for count in ("n_tested", "n_found")}
        for each in answers["genes"]
    ]
    pairs = sorted((pair for pair in answers["neighbours"] if pair["p_adjusted"] < rate), key=itemgetter("enrichment"))
    place = {name: number for number, name in enumerate(types)}
    return {
        "contrasts": titled(_contrasts(answers["comparisons"], rate)),
        "within": titled(_contrasts(answers["comparisons_within"], rate)),
        "labels": [list(rows) for _, rows in groupby(answers["by_annotation"], itemgetter("label"))],
        "genes": titled(genes),
        "neighbours": [
            pair | {"row": place[pair["cell_type"]], "column": place[pair["neighbour"]]} for pair in pairs[::-1]
        ],
        "neighbour_contrasts": titled(answers["neighbour_comparisons"]),
        "limits": sizes,
    }


def _title(contrast: Mapping[str, Any], trends: list[dict[str, str]]) -> str:
    column, condition, control = (contrast[key] for key in ("column", "condition", "control"))
    if any(trend.items() <= contrast.items() for trend in trends):
        return f"{column}: from {control} to {condition.removeprefix('trend to ')}"
    return f"{column}: {condition} against {control}" if condition else column


def _contrasts(comparisons: list[dict[str, Any]], rate: float) -> list[dict[str, Any]]:
    """The rows of each contrast, surest first, and the log2 fold that its axis must reach."""
    tested = []
    # A column that has a different value for every section gets one refusal, not one for each.
    refused: dict[tuple[object, ...], dict[str, Any]] = {}
    for _, group in groupby(comparisons, lambda row: [row.get(key) for key in _SAME_CONTRAST]):
        rows = list(group)
        types = sorted((row for row in rows if row["p_value"] is not None), key=itemgetter("p_value"))
        limit = max([1, *(abs(row[end]) for row in types for end in ("relative_low", "relative_high"))])
        contrast = rows[0] | {"types": types, "limit": int(np.ceil(limit)), "n_tested": len(types)}
        contrast["n_found"] = sum(row["p_adjusted"] < rate for row in types)
        if types:
            tested.append(contrast)
        elif (first := refused.setdefault(tuple(contrast.get(key) for key in _SAME_REFUSAL), contrast)) is not contrast:
            first["condition"] += f", {contrast['condition']}"
    return [*tested, *refused.values()]


def number(value: float | None, form: str) -> str:
    return "n/a" if value is None else format(value, form)

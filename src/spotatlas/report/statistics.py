"""The analysis's answers, in the order and at the scales in which the templates statistics_*.html draw them."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from math import ceil, inf
from operator import itemgetter
from typing import Any

from spotatlas.analysis import limits
from spotatlas.report.packing import pack_json

_SAME_CONTRAST = ("label", "column", "assay", "condition")
_SAME_REFUSAL = ("label", "column", "assay", "note")
_MOST_PANELS = 12

Row = dict[str, Any]


def statistics(answers: Mapping[str, Any], types: list[str], rate: float) -> dict[str, Any]:
    """In each list of contrasts, the one with most findings comes first."""

    def titled(contrasts: Iterable[Row]) -> list[Row]:
        return [each | {"title": _title(each, answers["design"]["trends"])} for each in contrasts]

    def ranked(contrasts: Iterable[Row]) -> list[Row]:
        return sorted(titled(contrasts), key=lambda each: (not each["n_tested"], -each["n_found"]))

    genes = [
        each | {count: sum(own[count] for own in each["types"]) for count in ("n_tested", "n_found")}
        for each in answers["genes"]
    ]
    pairs = sorted((pair for pair in answers["neighbours"] if pair["p_adjusted"] < rate), key=itemgetter("enrichment"))
    place, search = {name: number for number, name in enumerate(types)}, answers["gene_search"]
    return {
        "contrasts": ranked(_contrasts(answers["comparisons"], rate)),
        "within": ranked(_contrasts(answers["comparisons_within"], rate)),
        "labels": [_label(list(rows)) for _, rows in groupby(answers["by_annotation"], itemgetter("label"))],
        "label_pairs": [_label_pair(pair["rows"], rate) for pair in answers["label_comparisons"]],
        "distance": _distance(answers["by_distance"], rate) if answers["by_distance"] else None,
        "genes": ranked(genes),
        "gene_search": pack_json(search | {"contrasts": titled(search["contrasts"])}),
        "neighbours": [
            pair | {"row": place[pair["cell_type"]], "column": place[pair["neighbour"]]} for pair in pairs[::-1]
        ],
        "neighbour_contrasts": ranked(answers["neighbour_comparisons"]),
        "limits": limits,
    }


def _title(contrast: Mapping[str, Any], trends: list[dict[str, str]]) -> str:
    column, condition, control = (contrast[key] for key in ("column", "condition", "control"))
    if any(trend.items() <= contrast.items() for trend in trends):
        return f"{column}: from {control} to {condition.removeprefix('trend to ')}"
    return f"{column}: {condition} against {control}" if condition else column


def _counted(rows: list[Row], rate: float) -> dict[str, int]:
    tested = [row["p_adjusted"] for row in rows if row["p_adjusted"] is not None]
    return {"n_tested": len(tested), "n_found": sum(p_value < rate for p_value in tested)}


def _p_value(row: Row) -> float:
    return inf if row["p_value"] is None else row["p_value"]


def _contrasts(comparisons: list[Row], rate: float) -> list[Row]:
    """The rows of each contrast that have shares, surest first, and the log2 fold that its axis must reach."""
    shown = []
    # A column that has a different value for every section gets one refusal, not one for each.
    refused: dict[tuple[object, ...], Row] = {}
    for _, group in groupby(comparisons, lambda row: [row.get(key) for key in _SAME_CONTRAST]):
        rows = list(group)
        types = sorted((row for row in rows if row["cell_type"] is not None), key=_p_value)
        limit = max([1, *(abs(row[end] or 0) for row in types for end in ("relative_low", "relative_high"))])
        contrast = rows[0] | {"types": types, "limit": ceil(limit)} | _counted(types, rate)
        if types:
            shown.append(contrast)
        elif (first := refused.setdefault(tuple(contrast.get(key) for key in _SAME_REFUSAL), contrast)) is not contrast:
            first["condition"] += f", {contrast['condition']}"
    return [*shown, *refused.values()]


def _label(rows: list[Row]) -> Row:
    """With its best marker. Only spots of one section are compared, or the donor with most of them would decide."""
    known = [row for row in rows if row["auc_within_sections"] is not None]
    return rows[0] | {"rows": rows, "marker": max(known, key=itemgetter("auc_within_sections"), default=None)}


def _label_pair(rows: list[Row], rate: float) -> Row:
    """Its rows are surest first, and the first of them have a panel."""
    rows = sorted(rows, key=lambda row: (_p_value(row), -abs(row["difference"])))
    panels = [row | {"top": _round_top(max(map(max, row["donors"])))} for row in rows[:_MOST_PANELS]]
    title = f"{rows[0]['label']} against {rows[0]['other_label']}"
    return {"title": title, "rows": rows, "panels": panels} | _counted(rows, rate)


def _distance(distances: Row, rate: float) -> Row:
    """Each population's `bands` and `trends`. The surest have a panel."""
    populations, all_trends = [], distances["trends"]
    # A band that one donor reaches has no interval, and would be the boldest of all.
    drawn = [row for row in distances["rows"] if row["n_donors"] > 1] or distances["rows"]
    for name in dict.fromkeys(row["cell_type"] for row in all_trends):
        bands, trends = ([row for row in rows if row["cell_type"] == name] for rows in (drawn, all_trends))
        shares = [row["proportion"] for row in bands]
        highest = max(row["ci_high"] or row["proportion"] for row in bands)
        populations.append(
            {
                "name": name,
                "bands": bands,
                "trends": {row["stretch"]: row for row in trends},
                "is_found": _counted(trends, rate)["n_found"] > 0,
                "top": _round_top(min(1.5 * max(shares), highest)),
                # The type that draws the area has no p-value, and comes first, as the others are read against it.
                "rank": (min(filter(None, (row["p_value"] for row in trends)), default=0), min(shares) - max(shares)),
            }
        )
    populations.sort(key=itemgetter("rank"))
    notes = list(dict.fromkeys((row["stretch"], row["note"]) for row in all_trends if row["note"]))
    return {"populations": populations, "panels": populations[:_MOST_PANELS], "notes": notes} | _counted(
        all_trends, rate
    )


def _round_top(share: float) -> float:
    """The end of an axis that reaches this share."""
    tops = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8)
    return next((top for top in tops if top >= share), 1)

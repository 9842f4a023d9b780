"""What the report shows of the statistics, as plain values. Its size does not grow with the sections or the genes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from spotatlas.analysis.contrasts import KEYS, Contrast
from spotatlas.analysis.design_text import describe_design, design_warnings
from spotatlas.analysis.findings import Findings

_TOP = 10
_VOLCANO_STEPS = np.array([40, 50])  # from the middle to a side, and from the bottom to the top
_GENE = ["gene", "log2_fold_change", "ci_low", "ci_high", "p_adjusted", "share_of_counts"]


def statistics_for_report(found: Findings, types: list[str]) -> dict[str, Any]:
    design, rate = found.design, found.design.settings.false_discovery_rate
    return {
        "design": {
            "lines": describe_design(design),
            "warnings": design_warnings(design),
            "covariates": design.covariates,
            "within": design.settings.within,
            "trends": [each.keys for each in design.contrasts if each.is_trend],
        },
        "comparisons": _records(found.comparisons),
        "comparisons_within": _records(found.comparisons_within),
        "by_annotation": _records(found.by_annotation),
        "genes": [each.keys | {"types": list(_genes(found, each, types, rate))} for each in design.testable],
        "neighbours": _records(found.neighbour_summary.dropna()),
        "neighbour_comparisons": [
            each.keys | _surest(_of(found.neighbour_comparisons, each), rate) for each in design.testable
        ],
    }


def _genes(found: Findings, contrast: Contrast, types: list[str], rate: float) -> Iterator[dict[str, Any]]:
    tested, untested = (_of(table, contrast) for table in found.genes)
    by_type = tested.groupby("cell_type").indices
    for number, name in enumerate(types):
        own, reasons = tested.iloc[by_type.get(name, [])].dropna(subset="p_value"), untested[number].value_counts()
        yield {
            "cell_type": name,
            **_surest(own[[*_GENE, "p_value"]], rate),
            "untested": {reason: int(n_genes) for reason, n_genes in reasons.items() if reason and n_genes},
            "volcano": _volcano(own, rate) if len(own) else None,
        }


def _surest(tests: pd.DataFrame, rate: float) -> dict[str, Any]:
    return {
        "n_tested": int(tests["p_value"].count()),
        "n_found": int((tests["p_adjusted"] < rate).sum()),
        "top": _records(tests.dropna(subset="p_value").nsmallest(_TOP, "p_value")),
    }


def _volcano(tests: pd.DataFrame, rate: float) -> dict[str, Any]:
    """Places are fractions of the limits. Genes that would be drawn on top of each other are given once."""
    places = np.column_stack([tests["log2_fold_change"], -np.log10(tests["p_value"].clip(1e-300))])
    limits = np.ceil(np.maximum(np.abs(places).max(axis=0), [2, 4]))
    places, is_found = np.round(places / limits * _VOLCANO_STEPS) / _VOLCANO_STEPS, tests["p_adjusted"] < rate
    return {
        "limits": limits.astype(int).tolist(),
        "found": np.unique(places[is_found], axis=0).tolist(),
        "others": np.unique(places[~is_found], axis=0).tolist(),
    }


def _of(table: pd.DataFrame, contrast: Contrast) -> pd.DataFrame:
    return table[(table[KEYS] == list(contrast.keys.values())).all(axis=1)]


def _records(table: pd.DataFrame) -> list[dict[str, object]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")

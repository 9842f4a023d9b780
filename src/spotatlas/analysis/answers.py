"""What the report shows of the analysis, as plain values."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from spotatlas.analysis.by_distance import Distances
from spotatlas.analysis.contrasts import Contrast
from spotatlas.analysis.design import StudyDesign
from spotatlas.analysis.design_text import describe_design, design_warnings, why_untested
from spotatlas.analysis.expression.differential import GeneResults
from spotatlas.analysis.expression.gene_tests import NONE_IN_GROUP, NONE_IN_SECTION, REASONS
from spotatlas.analysis.findings import Findings
from spotatlas.analysis.label_comparisons import LabelComparisons
from spotatlas.analysis.limits import LEAST_ENRICHMENT
from spotatlas.analysis.linear_fits import Effects
from spotatlas.analysis.patterns import Patterns
from spotatlas.analysis.populations import Populations

_TOP = 10
_MOST_LABEL_PAIRS, _MOST_SEARCHED_CONTRASTS = 10, 4  # so that the page stays small
_VOLCANO_STEPS = np.array([40, 50])  # from the middle to a side, and from the bottom to the top
_GENE = ["gene", "log2_fold_change", "ci_low", "ci_high", "p_value", "p_adjusted", "share_of_counts"]


def statistics_for_report(found: Findings, populations: Populations) -> dict[str, Any]:
    design, rate, types = found.design, found.design.settings.false_discovery_rate, list(populations.types)
    least, summary = np.log2(LEAST_ENRICHMENT), found.neighbour_summary.dropna(subset="p_value")
    return {
        "design": _design(design, found.distances),
        "groups": populations.groups,
        "comparisons": _records(found.comparisons),
        "comparisons_within": _records(found.comparisons_within),
        "by_annotation": _records(found.by_annotation),
        "label_comparisons": _label_pairs(found.label_comparisons, rate),
        "n_label_pairs": len(found.label_comparisons.by_donor),
        "by_distance": _distances(found.distances) if found.distances else None,
        "genes": [_about(each) | _genes(found.genes, each, types, rate) for each in design.testable],
        "gene_search": _gene_search(found.genes, design.testable, types, rate),
        "neighbours": _records(summary[["cell_type", "neighbour", "enrichment", "n_replicates", "p_adjusted"]]),
        "neighbours_detectable": _detectable(summary, rate, least),
        "neighbour_comparisons": [
            _about(each) | _surest(own, rate) | {"detectable": _detectable(own, rate, least)}
            for each in design.testable
            for own in [found.neighbour_comparisons[each.rows_in(found.neighbour_comparisons)]]
        ],
    }


def patterns_for_report(patterns: Patterns) -> dict[str, Any]:
    return {
        "region_composition": patterns.by_region.to_numpy().T.tolist(),
        "niche_composition": patterns.by_niche.to_numpy().T.tolist(),
        "niche_sizes": patterns.niche_sizes.to_dict("records"),
        "colocation": patterns.colocation.tolist(),
    }


def _design(design: StudyDesign, distances: Distances | None) -> dict[str, Any]:
    return {
        "lines": describe_design(design),
        "warnings": design_warnings(design),
        "untested": why_untested(design),
        "asked": bool(design.compared),
        "has_donors": bool(design.settings.donor),
        "covariates": design.covariates,
        "within": design.settings.within,
        "distance_to": distances.area if distances else None,
        "trends": [each.keys for each in design.contrasts if each.is_trend],
    }


def _about(contrast: Contrast) -> dict[str, Any]:
    n_condition, n_control = contrast.sizes
    against = "" if contrast.is_paired or contrast.is_trend else f"{n_condition} against "
    return contrast.keys | {"replicates": f"{against}{n_control}"}


def _detectable(tests: pd.DataFrame, rate: float, least: float = 0) -> float | None:
    """The log2 fold by which a typical row would have had to change, alone, to be found four times in five."""
    usable = tests[tests["degrees"] > 0].dropna(subset="error")
    if usable.empty:
        return None
    effects = Effects(np.zeros(len(usable)), *usable[["error", "degrees"]].to_numpy(float).T)
    return least + float(np.median(effects.detectable(rate, len(tests))))


def _label_pairs(compared: LabelComparisons, rate: float) -> list[dict[str, Any]]:
    """Those with most findings, and then with most donors. Each row has its donors' shares in the two labels."""
    pairs = compared.table.groupby(["label", "other_label"], sort=False)
    ranked = sorted(pairs, key=lambda pair: (-(pair[1]["p_adjusted"] < rate).sum(), -pair[1]["n_donors"].max()))
    return [
        {"rows": _records(rows.assign(donors=compared.by_donor[pair].T.round(4).tolist()))}
        for pair, rows in ranked[:_MOST_LABEL_PAIRS]
    ]


def _distances(distances: Distances) -> dict[str, Any]:
    tables = {"rows": _records(distances.table), "trends": _records(distances.trends)}
    return {"threshold": distances.threshold, "band_um": distances.band_um} | tables


def _genes(genes: GeneResults, contrast: Contrast, types: list[str], rate: float) -> dict[str, Any]:
    tested, untested = (table[contrast.rows_in(table)] for table in genes)
    reasons = untested[list(range(len(types)))]
    return {
        "types": list(_each_type(tested, reasons, types, rate)),
        "detectable": _detectable(tested, rate),
        "none_in_group": list(untested["gene"][(reasons == NONE_IN_GROUP).any(axis=1)]),
        "n_none_in_section": int((reasons == NONE_IN_SECTION).any(axis=1).sum()),
    }


def _each_type(tested: pd.DataFrame, reasons: pd.DataFrame, types: list[str], rate: float) -> Iterator[dict[str, Any]]:
    by_type = tested.groupby("cell_type").indices
    for number, name in enumerate(types):
        own = tested.iloc[by_type.get(name, [])].dropna(subset="p_value")
        yield {
            "cell_type": name,
            "main_reason": str(reasons[number].value_counts().idxmax()),
            **_surest(own[_GENE], rate),
            "untested": {
                why: int(n_genes) for why, n_genes in reasons[number].value_counts().items() if why and n_genes
            },
            "volcano": _volcano(own, rate) if len(own) else None,
        }


def _gene_search(genes: GeneResults, contrasts: list[Contrast], types: list[str], rate: float) -> dict[str, Any]:
    """Every gene's result in each type, or its reason as a digit, for the contrasts with most findings."""
    names = pd.Index(pd.concat([table["gene"] for table in genes if len(table)] or [pd.Series()]).unique())
    is_found, searched = (genes.tested["p_adjusted"] < rate).to_numpy(), []
    most_first = sorted(contrasts, key=lambda contrast: -is_found[contrast.rows_in(genes.tested)].sum())
    for contrast in most_first[:_MOST_SEARCHED_CONTRASTS]:
        tested, untested = (table[contrast.rows_in(table)] for table in genes)
        digits = np.full((len(names), len(types)), ord("0"), np.uint8)
        for number in range(len(types)):
            codes = pd.Categorical(untested[number], REASONS).codes
            digits[names.get_indexer(untested["gene"]), number] += codes.astype(np.uint8)
        tested = tested.dropna(subset="p_value")
        columns = {
            "gene": names.get_indexer(tested["gene"]),
            "type": pd.Index(types).get_indexer(tested["cell_type"]),
            "fold": tested["log2_fold_change"].astype(float).round(3),
            "margin": (tested["ci_high"] - tested["log2_fold_change"]).astype(float).round(2),
            "height": -np.log10(tested["p_value"].clip(1e-300)).round(1),
            "adjusted": tested["p_adjusted"].map("{:.2g}".format).astype(float),
            "found": (tested["p_adjusted"] < rate).astype(int),
        }
        tests = {name: column.tolist() for name, column in columns.items()}
        searched.append(contrast.keys | {"reasons": digits.tobytes().decode(), "tests": tests})
    return {"genes": list(names), "types": types, "reasons": REASONS, "contrasts": searched}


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
    named: list[tuple[str, float, float]] = []
    for row in np.argsort(tests["p_value"].to_numpy())[: min(_TOP, is_found.sum())]:
        x, y = places[row]
        if all(abs(x - other_x) > 0.45 or abs(y - other_y) > 0.07 for _, other_x, other_y in named):  # there is room
            named.append((tests["gene"].iloc[row], x, y))
    return {
        "limits": limits.astype(int).tolist(),
        "found": np.unique(places[is_found], axis=0).tolist(),
        "others": np.unique(places[~is_found], axis=0).tolist(),
        "named": named,
    }


def _records(table: pd.DataFrame) -> list[dict[str, object]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")

"""The sentences of the methods text that describe the analysis."""

from collections.abc import Mapping
from typing import Any

from spotatlas.analysis.sizes import CLUSTERED_SPOTS, NEIGHBOURS
from spotatlas.config import Analysis
from spotatlas.core.messages import counted
from spotatlas.plan.schema import Plan

REFERENCES = {
    "Traag et al. 2019": "Traag VA, Waltman L, van Eck NJ. From Louvain to Leiden: guaranteeing well-connected "
    "communities. Scientific Reports 9, 5233 (2019).",
    "Pedregosa et al. 2011": "Pedregosa F, et al. Scikit-learn: machine learning in Python. Journal of Machine "
    "Learning Research 12, 2825-2830 (2011).",
    "Benjamini and Hochberg 1995": "Benjamini Y, Hochberg Y. Controlling the false discovery rate: a practical and "
    "powerful approach to multiple testing. Journal of the Royal Statistical Society B 57, 289-300 (1995).",
}


def describe_analysis(analysis: Analysis, plan: Plan, answers: Mapping[str, Any]) -> list[str]:
    sampled = f", on {CLUSTERED_SPOTS:,} random spots whose labels were transferred to their neighbours"
    sentences = [
        "Regions were found by Leiden clustering (Traag et al. 2019) of square-rooted proportions "
        f"({NEIGHBOURS} neighbours, resolution {analysis.region_resolution:g})"
        f"{sampled if plan.n_spots > CLUSTERED_SPOTS else ''}, and {counted(len(answers['colocation'][0]), 'group')} "
        "of co-located types by non-negative matrix factorisation in scikit-learn (Pedregosa et al. 2011)."
    ]
    if tested := [row for row in answers["comparisons"] if row["test"]]:
        tests = " or ".join(sorted({f"{row['test']}-test" for row in tested}))
        sentences.append(
            f"Log proportions were compared between conditions ({tests}) with the {tested[0]['unit']} as the "
            "replicate, and p-values were corrected for the false discovery rate (Benjamini and Hochberg 1995)."
        )
    return sentences

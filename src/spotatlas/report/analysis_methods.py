"""The sentences of the methods text that describe the analysis."""

from collections.abc import Iterator, Mapping
from typing import Any

from spotatlas.analysis.sizes import CLUSTERED_SPOTS, LEAST_CELLS, LEAST_GENE_SHARE, NEIGHBOURS
from spotatlas.config import Analysis
from spotatlas.core.messages import counted
from spotatlas.plan.schema import Plan

REFERENCES = {
    "Traag et al. 2019": "Traag VA, Waltman L, van Eck NJ. From Louvain to Leiden: guaranteeing well-connected "
    "communities. Scientific Reports 9, 5233 (2019).",
    "Pedregosa et al. 2011": "Pedregosa F, et al. Scikit-learn: machine learning in Python. Journal of Machine "
    "Learning Research 12, 2825-2830 (2011).",
    "Cable et al. 2022": "Cable DM, et al. Cell type-specific inference of differential expression in spatial "
    "transcriptomics. Nature Methods 19, 1076-1087 (2022).",
    "Smyth 2004": "Smyth GK. Linear models and empirical Bayes methods for assessing differential expression in "
    "microarray experiments. Statistical Applications in Genetics and Molecular Biology 3, 3 (2004).",
    "Benjamini and Hochberg 1995": "Benjamini Y, Hochberg Y. Controlling the false discovery rate: a practical and "
    "powerful approach to multiple testing. Journal of the Royal Statistical Society B 57, 289-300 (1995).",
}


def describe_analysis(analysis: Analysis, plan: Plan, answers: Mapping[str, Any]) -> list[str]:
    sampled = f", on {CLUSTERED_SPOTS:,} random spots whose labels were transferred to their neighbours"
    patterns = [
        "Regions were found by Leiden clustering (Traag et al. 2019) of square-rooted proportions "
        f"({NEIGHBOURS} neighbours, resolution {analysis.region_resolution:g})"
        f"{sampled if plan.n_spots > CLUSTERED_SPOTS else ''}, and {counted(len(answers['colocation'][0]), 'group')} "
        "of co-located types by non-negative matrix factorisation in scikit-learn (Pedregosa et al. 2011).",
        "The square-rooted mean proportions of each spot and the spots that touch it were clustered into "
        f"{counted(len(answers['niche_sizes']), 'niche')} by k-means, with an offset for each section.",
    ]
    if tests := list(_tests(answers)):
        tests.append("P-values were corrected for the false discovery rate (Benjamini and Hochberg 1995).")
    return patterns + tests


def _tests(answers: Mapping[str, Any]) -> Iterator[str]:
    design = answers["design"]
    if answers["neighbours"]:
        yield (
            "Whether one type lies next to another was tested in each section against shifts of its map and by a "
            "t-test adjusted for spatial autocorrelation, taking the larger p-value, and combined over donors."
        )
    if tested := [row for row in answers["comparisons"] if row["test"]]:
        tests = " or ".join(sorted({f"{row['test']}-test" for row in tested}))
        adjusted = f", adjusting for {', '.join(design['covariates'])}" if design["covariates"] else ""
        within = f", and again within each label of {design['within']}" if design["within"] else ""
        yield (
            "Each type's log ratio to the types that did not change was compared between conditions "
            f"({tests}) with the {tested[0]['unit']} as the replicate{adjusted}{within}."
        )
    if any(own["n_tested"] for contrast in answers["genes"] for own in contrast["types"]):
        yield (
            "Each type's expression in each section was estimated by regressing the counts on the types' abundances, "
            "after C-SIDE (Cable et al. 2022), and compared over the same replicates by weighted least squares with "
            "moderated variances (Smyth 2004) and an allowance for errors in the abundances. A gene was tested in a "
            f"type that held at least {LEAST_GENE_SHARE:.0%} of its counts, in sections with at least {LEAST_CELLS} "
            "cells of that type."
        )

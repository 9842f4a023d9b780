"""The sentences of the methods text that describe the analysis."""

from collections.abc import Iterator, Mapping
from typing import Any

from spotatlas.analysis.limits import (
    CLUSTERED_SPOTS,
    LARGE_DEPTH_RATIO,
    LEAST_CELLS,
    LEAST_DEPTH_RATIO,
    LEAST_ENRICHMENT,
    LEAST_GENE_SHARE,
    NEIGHBOURS,
)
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
    if tests := list(_tests(answers, is_tuned=plan.is_tuned)):
        tests.append("P-values were corrected for the false discovery rate (Benjamini and Hochberg 1995).")
    return [*patterns, *_descriptions(answers), *tests]


def _descriptions(answers: Mapping[str, Any]) -> Iterator[str]:
    design, distances = answers["design"], answers["by_distance"]
    for name, types in answers["groups"].items():
        yield f"The group {name} is the sum of {', '.join(types)}."
    if answers["by_annotation"]:
        yield (
            f"How well a type's share marks a label of {design['within']} was measured by the area under the ROC curve "
            "(AUC) within each section, averaged over sections."
        )
    if distances:
        area, threshold = design["distance_to"], distances["threshold"]
        if threshold is not None:
            area = f"the area in which neighbourhoods held over {threshold:.1%} of {area} (Otsu's threshold)"
        yield f"Shares were averaged in bands of {distances['band_um']:g} micrometres from the edge of {area}."


def _tests(answers: Mapping[str, Any], *, is_tuned: bool) -> Iterator[str]:
    design = answers["design"]
    if answers["neighbours"]:
        yield (
            "Whether one type lies next to another was tested in each section against shifts of its map and by a "
            "t-test adjusted for spatial autocorrelation, taking the larger p-value, and combined over donors. "
            f"The null hypothesis allowed a {LEAST_ENRICHMENT}-fold enrichment beyond that expected from the confusion "
            "between the two types in the self-test."
        )
    if any(row["p_value"] is not None for pair in answers["label_comparisons"] for row in pair["rows"]):
        yield (
            "Labels were compared with each other by paired t-tests over donors, of each type's share and of its "
            "log ratio to the types that did not change, taking the larger p-value. In the correction, each pair "
            "of labels was weighted by the square of its degrees of freedom."
        )
    if answers["by_distance"] and any(row["p_value"] is not None for row in answers["by_distance"]["trends"]):
        yield (
            "Across the edge and on each side of it, each donor's slopes of a type's share and of its log ratio to "
            "the types that did not change were tested by t-tests over donors, taking the larger p-value."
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
            "cells of that type, unless a whole group had no count of it."
        )
    if any(contrast["n_tested"] for contrast in answers["neighbour_comparisons"]):
        yield (
            "The enrichment of each pair of neighbours was compared between conditions over the same replicates, "
            f"against a {LEAST_ENRICHMENT}-fold change, both as measured and with all sections given one composition."
        )
    if any(contrast["none_in_group"] or contrast["n_none_in_section"] for contrast in answers["genes"]):
        yield "For the tests of shares, spots were solved without any gene that had no count in a group or a section."
    if tested or (design["has_donors"] and (answers["label_comparisons"] or answers["by_distance"])):
        yield (
            f"Where the sides of a comparison differed over {LEAST_DEPTH_RATIO}-fold in depth "
            f"({LARGE_DEPTH_RATIO}-fold for genes and neighbours), the deeper side's counts were thinned binomially, "
            f"both were solved again by {'maximum likelihood' if is_tuned else 'non-negative least squares'}, and a "
            "change had to show in both estimates."
        )

"""Does the reference explain the sections, and does any section stand out?"""

import numpy as np
import pandas as pd

from spotatlas.core.messages import counted, listing
from spotatlas.plan.schema import Plan
from spotatlas.qc import verdicts
from spotatlas.qc.unexplained import GeneGroup
from spotatlas.qc.verdicts import Check, verdict, worst


def check_reference_fit(sections: pd.DataFrame, groups: list[GeneGroup]) -> Check:
    background = np.average(sections["background"], weights=sections["n_spots"])
    swamped = sections[sections["background"] > verdicts.BACKGROUND.warn].sort_values("background", ascending=False)
    named = [f"{', '.join(group.genes[:5])} (most in {listing(group.sections[:1])})" for group in groups[:4]]
    findings = [f"These genes are high together where no cell type explains it: {'; '.join(named)}."] if named else []
    if len(swamped):
        findings.append(
            f"In {listing(swamped['section'])}, up to {swamped['background'].max():.0%} of the counts come from no "
            "cell type."
        )
    status = worst([verdicts.BACKGROUND.judge(background), "warn" if findings else "pass"])
    overall = f"Overall, {background:.1%} of the counts are put down to background"
    if sections["reconstruction_r"].notna().any():
        overall += f", and observed and reconstructed counts agree at r = {sections['reconstruction_r'].median():.2f}"
    return verdict(
        "reference_fit",
        "Fit of the reference",
        status,
        background,
        measure="share of the counts that is put down to background",
        reason=" ".join([*(findings or ["No group of genes is left unexplained."]), f"{overall}."]),
        cure="The reference probably lacks a cell type or state of this tissue, and the types most like it are "
        "overestimated in its place. Look up which cells express these genes, and add them to the reference.",
    )


def compare_sections(sections: pd.DataFrame) -> pd.DataFrame:
    """Add `explained_of_typical`, and `outlier`: in what way a section differs from the rest of its assay, or ""."""
    by_assay = sections.groupby("assay")
    # The upper quartile, so that a bad section does not set the standard when there are only two or three.
    typical = by_assay[["explained", "median_counts"]].transform("quantile", 0.75)
    explained = sections["explained"] / typical["explained"].where(typical["explained"] > 0)
    depth = sections["median_counts"] / typical["median_counts"]
    # The median, as a background that most sections share is the reference's fault. Of two, it takes the better.
    background = sections["background"] - by_assay["background"].transform("quantile", 0.5, interpolation="lower")
    faults = pd.DataFrame(
        {
            "cell types explain little of how its spots differ": explained < verdicts.EXPLAINED_OF_TYPICAL.warn,
            "far fewer counts": depth < verdicts.DEPTH_OF_TYPICAL.warn,
            "far more background": background > verdicts.BACKGROUND_OVER_TYPICAL.warn,
        }
    )
    outlier = ["; ".join(faults.columns[row]) for row in faults.to_numpy()]
    return sections.assign(explained_of_typical=explained, outlier=outlier)


def check_outliers(sections: pd.DataFrame) -> Check:
    outliers = sections[sections["outlier"] != ""].sort_values("explained_of_typical")
    if len(outliers):
        kinds = outliers.groupby("outlier", sort=False)["section"]
        reason = " ".join(f"{listing(names)}: {fault}." for fault, names in kinds)
    elif sections["assay"].duplicated().any():
        reason = "No section stands out in depth, in background, or in how well cell types explain it."
    else:
        reason = "No section has another of its assay to be compared with."
    return verdict(
        "outlying_sections",
        "Consistent sections",
        "warn" if len(outliers) else "pass",
        len(outliers),
        measure="number of outlying sections",
        reason=reason,
        cure="Look at these sections' histology and Space Ranger summaries. Uniform tissue is harmless; remove a "
        "failed section from the sample sheet, and run again.",
    )


def check_new_sections(sections: pd.DataFrame) -> Check:
    """For an extended atlas. Gene parameters were not fitted to the new sections, so a shift shows as a surplus."""
    usual = sections[~sections["is_new"]].groupby("assay")["surplus"].median()
    new = sections[sections["is_new"] & sections["assay"].isin(usual.index)]
    excess = new["surplus"] - new["assay"].map(usual)
    worse = new[
        (excess > verdicts.NEW_SURPLUS.warn) | (new["explained_of_typical"] < verdicts.EXPLAINED_OF_TYPICAL.warn)
    ]
    if len(worse):
        reason = (
            f"These new sections fit worse than the old ones: {listing(worse['section'])}. The cell types leave up to "
            f"{worse['surplus'].max():.0%} of their counts unexplained, against {usual.median():.0%} in the old."
        )
    elif len(new):
        reason = f"The fit of {counted(len(new), 'new section')} is as good as that of the old ones."
    else:
        reason = "No new section has old ones of its assay to be compared with."
    return verdict(
        "new_sections",
        "Fit of the new sections",
        worst([verdicts.NEW_SURPLUS.judge(excess.max()), "warn" if len(worse) else "pass"]),
        excess.max(),
        measure="share of counts that cell types leave unexplained: the worst new section's minus the old median",
        reason=reason,
        cure="They may differ in chemistry or hold other cells. Unset mapping.extend to fit all sections together, or "
        "give them an assay of their own if the technology changed.",
    )


def check_dropped(sections: pd.DataFrame, plan: Plan) -> Check:
    lost = sections["n_too_few_counts"] / (sections["n_too_few_counts"] + sections["n_spots"])
    findings = []
    if len(thinned := sections[lost > verdicts.DROPPED_SPOTS.warn]):
        findings.append(f"Up to {lost.max():.0%} of the spots of {listing(thinned['section'])} have too few counts.")
    for assay in plan.assays:
        section, n_genes = assay.costliest_section or ("", 0)
        if n_genes / (n_genes + assay.n_genes) > verdicts.DROPPED_GENES.warn:
            findings.append(f"Section '{section}' lacks {counted(n_genes, 'gene')}, which all others then lose.")
    removed = sum(sum(assay.removed_genes.values()) for assay in plan.assays)
    overall = sections["n_too_few_counts"].sum() / (sections["n_too_few_counts"].sum() + plan.n_spots)
    kept = (
        f"Kept: {counted(plan.n_spots, 'spot')} and {counted(plan.n_genes, 'gene')}. "
        f"Left out: {counted(plan.n_dropped_spots, 'spot')} and {counted(removed, 'gene')}."
    )
    return verdict(
        "dropped",
        "Dropped spots and genes",
        worst([verdicts.DROPPED_SPOTS.judge(overall), "warn" if findings else "pass"]),
        lost.max(),
        measure="largest share of a section's spots that had too few counts",
        reason=" ".join([*findings, kept]),
        cure="results/dropped_spots.csv lists the spots: check the tissue outline and spots.min_counts. Give a section "
        "with another gene panel its own assay in the sample sheet.",
    )


def check_inputs(plan: Plan) -> Check:
    left_out = [f"The type '{name}' was left out ({reason})." for name, reason in plan.left_out_types.items()]
    more = ["results/plan.txt has more."] * (len(plan.warnings) > 5)
    return verdict(
        "inputs",
        "Inputs",
        "warn" if plan.warnings else "pass",
        len(plan.warnings),
        measure="number of warnings about the inputs",
        reason=" ".join([*(plan.warnings[:5] or ["The inputs raised no warning."]), *more, *left_out[:5]]),
        cure="Correct what the warnings name, unless you intended it.",
    )

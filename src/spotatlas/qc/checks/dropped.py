"""Were many spots or genes left out?"""

import pandas as pd

from spotatlas.core.messages import counted, listing
from spotatlas.plan.schema import Plan
from spotatlas.qc.verdicts import (
    Above,
    Check,
    verdict,
    worst,
)

DROPPED_SPOTS, DROPPED_GENES = Above(0.1, 0.5), Above(0.2)


def check_dropped(sections: pd.DataFrame, plan: Plan) -> Check:
    lost = sections["n_too_few_counts"] / (sections["n_too_few_counts"] + sections["n_spots"])
    findings, lacking = [], []
    if len(thinned := sections[lost > DROPPED_SPOTS.warn]):
        findings.append(f"Up to {lost.max():.0%} of the spots of {listing(thinned['section'])} have too few counts.")
    for assay in plan.assays:
        section, n_genes = assay.costliest_section or ("", 0)
        if n_genes / (n_genes + assay.n_genes) > DROPPED_GENES.warn:
            findings.append(f"Section '{section}' lacks {counted(n_genes, 'gene')}, which all others then lose.")
            lacking.append(section)
    removed = sum(sum(assay.removed_genes.values()) for assay in plan.assays)
    overall = sections["n_too_few_counts"].sum() / (sections["n_too_few_counts"].sum() + plan.n_spots)
    kept = (
        f"Kept: {counted(plan.n_spots, 'spot')} and {counted(plan.n_genes, 'gene')}. "
        f"Left out: {counted(plan.n_dropped_spots, 'spot')} and {counted(removed, 'gene')}."
    )
    return verdict(
        "dropped",
        "Dropped spots and genes",
        worst([DROPPED_SPOTS.judge(overall), "warn" if findings else "pass"]),
        lost.max(),
        measure="largest share of a section's spots that had too few counts",
        reason=" ".join([*findings, kept]),
        cure="results/dropped_spots.csv lists the spots: check the tissue outline and spots.min_counts. Give a section "
        "with another gene panel its own assay in the sample sheet.",
        sections=[*thinned["section"], *lacking],
    )

"""Does the reference lack a cell type of this tissue?"""

import pandas as pd

from spotatlas.core.messages import listing
from spotatlas.qc.unexplained import GeneGroup
from spotatlas.qc.verdicts import (
    Check,
    verdict,
)


def check_reference_fit(sections: pd.DataFrame, groups: list[GeneGroup], strongest: float) -> Check:
    named = [f"{', '.join(group.genes[:5])} (most in {listing(group.sections[:1])})" for group in groups[:4]]
    reason = (
        f"These genes are high together where no cell type explains it: {'; '.join(named)}."
        if named
        else "No group of genes is left unexplained."
    )
    return verdict(
        "reference_fit",
        "Fit of the reference",
        "warn" if groups else "pass",
        strongest,
        measure="strength of the strongest group of unexplained genes",
        reason=reason,
        cure="The reference probably lacks a cell type or state of this tissue, and the types most like it are "
        "overestimated in its place. Look up which cells express these genes, and add them to the reference.",
        sections=[group.sections[0] for group in groups[:4]],
    )

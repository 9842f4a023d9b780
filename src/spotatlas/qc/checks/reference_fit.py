"""Does the reference lack a cell type of this tissue?"""

from math import isnan
from statistics import mode

from spotatlas.core.messages import listing
from spotatlas.qc.unexplained import GeneGroup
from spotatlas.qc.verdicts import Check, verdict


def check_reference_fit(groups: list[GeneGroup], strongest: float) -> Check:
    notable = [group for group in groups if group.stands_out][:4]
    if notable:
        reason = f"These genes are high together where no cell type explains it: {_named(notable)}."
    elif groups:
        reason = (
            "No group of genes stands out as a common missing type would. Sound tissue has weaker groups, from states "
            f"of a type or from types that are rare or like others. Here they are: {_named(groups[:2])}."
        )
    elif isnan(strongest):
        reason = "There are too few spots to search for unexplained genes."
    else:
        reason = "No group of genes is left unexplained."
    cures = [_cure(group) for group in notable]
    return verdict(
        "reference_fit",
        "Fit of the reference",
        "warn" if notable else "pass",
        strongest,
        measure="strength of the strongest group of unexplained genes",
        reason=reason,
        cure=" ".join(["The types most like the missing cells are overestimated in their place.", *cures]),
        sections=[group.sections[0] for group in notable],
    )


def _named(groups: list[GeneGroup]) -> str:
    return "; ".join(f"{', '.join(group.genes[:5])} (most in {listing(group.sections[:1])})" for group in groups)


def _cure(group: GeneGroup) -> str:
    others = [gene for gene in group.genes if gene not in group.markers_of]
    if len(others) < len(group.markers_of):
        return (
            f"The group of {group.genes[0]} mostly marks '{mode(group.markers_of.values())}', so look for a state or "
            "a relative of that type that the reference lacks."
        )
    return f"Look up which cells express {', '.join(others[:5])}, and add them to the reference."

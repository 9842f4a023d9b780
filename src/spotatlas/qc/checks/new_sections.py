"""Do the sections that extend an atlas fit as well as its old ones?"""

import pandas as pd

from spotatlas.core.messages import counted, listing
from spotatlas.qc.checks.outlying_sections import EXPLAINED_OF_TYPICAL
from spotatlas.qc.verdicts import (
    Above,
    Check,
    verdict,
    worst,
)

NEW_SURPLUS = Above(0.05, 0.25)


def check_new_sections(sections: pd.DataFrame) -> Check:
    """For an extended atlas. Gene parameters were not fitted to the new sections, so a shift shows as a surplus."""
    usual = sections[~sections["is_new"]].groupby("assay")["surplus"].median()
    new = sections[sections["is_new"] & sections["assay"].isin(usual.index)]
    excess = new["surplus"] - new["assay"].map(usual)
    worse = new[(excess > NEW_SURPLUS.warn) | (new["explained_of_typical"] < EXPLAINED_OF_TYPICAL.warn)]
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
        worst([NEW_SURPLUS.judge(excess.max()), "warn" if len(worse) else "pass"]),
        excess.max(),
        measure="share of counts that cell types leave unexplained: the worst new section's minus the old median",
        reason=reason,
        cure="They may differ in chemistry or hold other cells. Unset mapping.extend to fit all sections together, or "
        "give them an assay of their own if the technology changed.",
        sections=worse["section"],
    )

"""Do the cell types account for the counts, or does the background?"""

import numpy as np
import pandas as pd

from spotatlas.core.messages import listing
from spotatlas.qc.verdicts import Above, Check, verdict, worst

BACKGROUND = Above(0.2, 0.5)


def check_background(sections: pd.DataFrame, *, is_tuned: bool) -> Check:
    """The tuned priors' background is only leaked RNA. What else no type explains shows as a surplus."""
    shares = sections[["background", "surplus"]].max(axis=1) if is_tuned else sections["background"]
    overall = np.average(shares, weights=sections["n_spots"])
    swamped = sections.assign(share=shares)[shares > BACKGROUND.warn].sort_values("share", ascending=False)
    if is_tuned:
        reason = f"Overall, {overall:.1%} of the counts have leaked from other spots, or are left unexplained."
        cure = (
            "These sections have much ambient RNA, or expression that the reference does not match. Trust a type's "
            "low shares in them only where it is called present."
        )
    else:
        reason = f"Overall, {overall:.1%} of the counts are put down to background."
        cure = (
            "So much background is rarely ambient RNA, but expression that the reference does not match. Fit all "
            "sections with mapping.priors: tuned, which keeps the background from taking it up. Until then, compare "
            "these sections with others by their proportions, and not by their numbers of cells."
        )
    if len(swamped):
        reason = (
            f"In {listing(swamped['section'])}, up to {shares.max():.0%} of the counts come from no cell type. {reason}"
        )
    return verdict(
        "background",
        "Background",
        worst([BACKGROUND.judge(overall), "warn" if len(swamped) else "pass"]),
        overall,
        measure="share of the counts that come from no cell type",
        reason=reason,
        cure=cure,
        sections=swamped["section"],
    )

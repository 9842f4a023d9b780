"""Do the cell types account for the counts, or does the background?"""

import numpy as np
import pandas as pd

from spotatlas.core.messages import listing
from spotatlas.qc.verdicts import Above, Check, verdict, worst

BACKGROUND = Above(0.2, 0.5)


def check_background(sections: pd.DataFrame, *, is_tuned: bool) -> Check:
    """The tuned priors' background is only leaked RNA. What else no type explains shows as a surplus."""
    shares = sections[["background", "surplus"]].max(axis=1) if is_tuned else sections["background"]
    overall, background, surplus = (
        np.average(each, weights=sections["n_spots"]) for each in (shares, sections["background"], sections["surplus"])
    )
    swamped = sections.assign(share=shares)[shares > BACKGROUND.warn].sort_values("share", ascending=False)
    if is_tuned:
        reason = (
            f"Over all sections, {background:.1%} of the counts have leaked from other spots, and were taken out. "
            f"Another {surplus:.1%} are unexplained: some genes are higher in a section than its cells would make them."
        )
        cures = [
            "Much RNA has spread between spots: trust a type's low shares only where it is called present."
        ] * bool((swamped["background"] > BACKGROUND.warn).any())
        cures += [
            "These sections express their genes unlike the others. If they were made with another protocol, give them "
            "an assay of their own in the sample sheet. If not, they may hold cells or states that the reference lacks."
        ] * bool((swamped["surplus"] > BACKGROUND.warn).any())
    else:
        reason = f"Overall, {overall:.1%} of the counts are put down to background."
        cures = [
            "So much background is rarely ambient RNA, but expression that the reference does not match. Fit all "
            "sections with mapping.priors: tuned, which keeps the background from taking it up. Until then, compare "
            "these sections with others by their proportions, and not by their numbers of cells."
        ]
    if len(swamped):
        reason = (
            f"In {listing(swamped['section'])}, up to {shares.max():.0%} of the counts are not explained by a spot's "
            f"own cells. {reason}"
        )
    return verdict(
        "background",
        "Background",
        worst([BACKGROUND.judge(overall), "warn" if len(swamped) else "pass"]),
        overall,
        measure="share of the counts that a spot's own cells do not explain",
        reason=reason,
        cure=" ".join(cures),
        sections=swamped["section"],
    )

"""Do the cell types account for the counts, or does the background?"""

import numpy as np
import pandas as pd

from spotatlas.core.messages import listing
from spotatlas.qc.verdicts import Above, Check, verdict, worst

BACKGROUND = Above(0.2, 0.5)


def check_background(sections: pd.DataFrame, *, is_held_down: bool) -> Check:
    """`is_held_down`: by the priors, so that a low share proves nothing."""
    overall = np.average(sections["background"], weights=sections["n_spots"])
    swamped = sections[sections["background"] > BACKGROUND.warn].sort_values("background", ascending=False)
    reason = f"Overall, {overall:.1%} of the counts are put down to background."
    if len(swamped):
        most = swamped["background"].max()
        reason = f"In {listing(swamped['section'])}, up to {most:.0%} of the counts come from no cell type. {reason}"
    remedy = "" if is_held_down else "Set mapping.priors to tuned, which keeps the background from taking it up. "
    return verdict(
        "background",
        "Background",
        worst([BACKGROUND.judge(overall), "warn" if len(swamped) else "pass"]),
        overall,
        measure="share of the counts that is put down to background",
        reason=reason,
        cure=f"So much background is not ambient RNA, but expression that the reference does not match. {remedy}"
        "Compare these sections with others by their proportions, and not by their numbers of cells.",
        sections=swamped["section"],
    )

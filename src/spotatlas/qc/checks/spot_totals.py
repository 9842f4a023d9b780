"""Have a few spots run away with the cells?"""

import pandas as pd

from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.messages import counted, listing
from spotatlas.qc.verdicts import Above, Check, verdict

RUNAWAY_FOLD, RUNAWAY_CELLS = 10, Above(0.05, 0.5)


def check_spot_totals(atlas: AtlasFile, *, is_tuned: bool) -> Check:
    """Abundance and detection trade off. A dense spot has many cells; a runaway one has also next to no detection."""
    spots = pd.DataFrame({"cells": atlas.values("cells").sum(axis=1), "detection": atlas.obs["detection"]})
    relative = spots / spots.groupby(atlas.obs["section"], observed=True).transform("median")
    is_runaway = (relative["cells"] > RUNAWAY_FOLD) & (relative["detection"] < 1 / RUNAWAY_FOLD)
    share = float(spots["cells"][is_runaway].sum() / spots["cells"].sum())
    reason = "No spot has a number of cells out of all proportion to its counts."
    counts = atlas.obs["section"][is_runaway].value_counts()
    if is_runaway.any():
        reason = (
            f"{share:.1%} of all cells are in {counted(int(is_runaway.sum()), 'spot')} whose counts do not warrant "
            f"them, in {listing(counts.index[counts > 0], most=3)}."
        )
    cure = (
        "Their nuclei counts are far above what their RNA allows. Correct those counts, or raise nuclei.error."
        if is_tuned  # whose cells follow the counts, unless nuclei say otherwise
        else "Raising mapping.detection_alpha, or giving nuclei counts, holds each spot's total more firmly."
    )
    return verdict(
        "spot_totals",
        "Cells per spot",
        RUNAWAY_CELLS.judge(share),
        share,
        measure="share of all cells in spots with ten times their section's median cells and a tenth of its detection",
        reason=reason,
        cure=f"Use the proportions, and not the numbers of cells. {cure}",
        sections=counts.index[counts > 0] if share > RUNAWAY_CELLS.warn else [],
    )

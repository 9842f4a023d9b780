"""Does each type's map follow its own marker genes?"""

import pandas as pd

from spotatlas.core.messages import listing
from spotatlas.qc.verdicts import Below, Check, verdict

MARKER_R = Below(0.2)
NOTABLE_SHARE = 0.1  # a type that nowhere reaches this cannot be expected to show in its markers


def check_markers(types: pd.DataFrame) -> Check:
    tested = types[types["marker_r"].notna() & (types["peak_proportion"] >= NOTABLE_SHARE)].sort_values("marker_r")
    poor = tested.loc[tested["marker_r"] < MARKER_R.warn, "cell_type"].unique()
    if len(poor):
        reason = f"These maps do not follow the types' own marker genes: {listing(poor, most=8)}."
    elif len(tested):
        reason = f"Every map that was tested follows its type's markers, at r = {tested['marker_r'].min():.2f} or more."
    else:
        reason = "No type could be tested."
    if untested := sorted(set(types["cell_type"]) - set(tested["cell_type"])):
        reason += f" Not tested, for being rare or having no markers of their own: {listing(untested)}."
    return verdict(
        "markers",
        "Maps against markers",
        "warn" if len(poor) else "pass",
        tested["marker_r"].min(),
        measure="lowest correlation of a type's proportion with its markers' share of a spot's counts",
        reason=reason,
        cure="Such a type may stand in for one that the reference lacks. Look at its markers in the tissue before you "
        "interpret its map, and check its label in the reference.",
        cell_types=poor,
    )

"""Does any section stand out from the others of its assay?"""

import numpy as np
import pandas as pd

from spotatlas.core.messages import listing
from spotatlas.qc.verdicts import (
    Above,
    Below,
    Check,
    verdict,
)

EXPLAINED_OF_TYPICAL, DEPTH_OF_TYPICAL, BACKGROUND_OVER_TYPICAL = Below(0.2), Below(0.1), Above(0.25)
_MORE_BACKGROUND = "far more background"


def compare_sections(sections: pd.DataFrame) -> pd.DataFrame:
    """Add `explained_of_typical`, and `outlier`: in what way a section differs from the rest of its assay, or ""."""
    by_assay = sections.groupby("assay")
    # The upper quartile, so that a bad section does not set the standard when there are only two or three.
    typical = by_assay[["explained", "median_counts"]].transform("quantile", 0.75)
    explained = sections["explained"] / typical["explained"].where(typical["explained"] > 0)
    depth = sections["median_counts"] / typical["median_counts"]
    # Against the least: however many sections have much, their cells cannot be compared with those of the others.
    background = sections["background"] - by_assay["background"].transform("min")
    faults = pd.DataFrame(
        {
            "cell types explain little of how its spots differ": explained < EXPLAINED_OF_TYPICAL.warn,
            "far fewer counts": depth < DEPTH_OF_TYPICAL.warn,
            _MORE_BACKGROUND: background > BACKGROUND_OVER_TYPICAL.warn,
        }
    )
    outlier = ["; ".join(faults.columns[row]) for row in faults.to_numpy()]
    return sections.assign(explained_of_typical=explained, outlier=outlier)


def check_outliers(sections: pd.DataFrame, *, is_tuned: bool) -> Check:
    """The tuned priors learn one leak for an assay, so they cannot show that a section has more background."""
    outliers = sections[sections["outlier"] != ""].sort_values("explained_of_typical")
    if len(outliers):
        kinds = outliers.groupby("outlier", sort=False)["section"]
        reason = " ".join(f"{listing(names)}: {fault}." for fault, names in kinds)
    elif sections["assay"].duplicated().any():
        ways = "in depth" if is_tuned else "in depth, in background,"
        reason = f"No section stands out {ways} or in how well cell types explain it."
    else:
        reason = "No section has another of its assay to be compared with."
    cures = []
    if (outliers["outlier"] != _MORE_BACKGROUND).any():
        cures.append(
            "Look at these sections' histology and Space Ranger summaries. Uniform tissue is harmless; list a failed "
            "section in spots.exclude_sections, and run again."
        )
    if outliers["outlier"].str.contains(_MORE_BACKGROUND).any():
        cures.append(
            "More background alone is no failure, but makes a section's numbers of cells too low: compare its "
            "proportions only."
        )
    return verdict(
        "outlying_sections",
        "Consistent sections",
        "warn" if len(outliers) else "pass",
        len(outliers) if sections["assay"].duplicated().any() else np.nan,
        measure="number of outlying sections",
        reason=reason,
        cure=" ".join(cures),
        sections=outliers["section"],
    )

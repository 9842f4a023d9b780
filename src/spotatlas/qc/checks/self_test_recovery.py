"""Are known mixtures of the reference's own cells recovered?"""

import pandas as pd

from spotatlas.core.messages import listing
from spotatlas.qc.verdicts import Above, Below, Check, verdict

RECOVERY_R = Below(0.7)
CONFUSION = Above(0.3)


def check_self_test(types: pd.DataFrame) -> Check:
    poor = types[(types["r"] < RECOVERY_R.warn) | (types["confusion"] > CONFUSION.warn)].sort_values("r")
    confused = poor[poor["confused_with"] != ""]
    pairs = dict.fromkeys(
        "'{}' and '{}'".format(*sorted(pair)) for pair in confused[["cell_type", "confused_with"]].to_numpy()
    )
    faint = poor.loc[poor["confused_with"] == "", "cell_type"].unique()
    findings = [f"These types are taken for each other: {'; '.join(list(pairs)[:8])}."] if pairs else []
    findings += [f"These are recovered poorly: {listing(faint, most=8)}."] if len(faint) else []
    if not findings:
        findings.append(f"Every type is recovered from known mixtures, at r = {types['r'].min():.2f} or more.")
    if (types["spots_from"] != "held-out cells").any():
        findings.append(
            "With signatures and no cells, the mixtures were drawn from the model. Real cells vary more, so this "
            "test flatters, and the intervals are too narrow."
        )
    cures = ["Merge each pair with reference.rename_types, or interpret only its sum."] * bool(pairs)
    cures += [
        "Trust a poorly recovered type only above its detection limit, or add more of its cells to the reference."
    ] * bool(len(faint))
    return verdict(
        "self_test",
        "Self-test",
        "warn" if len(poor) else "pass",
        types["r"].min(),
        measure="lowest correlation of a type's estimated with its true proportion, in known mixtures",
        reason=" ".join(findings),
        cure=" ".join(cures),
        cell_types=[*poor["cell_type"], *confused["confused_with"]],
    )

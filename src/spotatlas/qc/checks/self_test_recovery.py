"""Are known mixtures of the reference's own cells recovered?"""

import pandas as pd

from spotatlas.core.messages import listing
from spotatlas.qc.verdicts import Above, Below, Check, verdict
from spotatlas.qc.wording import ReferenceEdits, pair_listing

RECOVERY_R = Below(0.7)
CONFUSION = Above(0.3)


def check_self_test(types: pd.DataFrame, edits: ReferenceEdits) -> Check:
    poor = types[(types["r"] < RECOVERY_R.warn) | (types["confusion"] > CONFUSION.warn)].sort_values("r")
    confused = poor[poor["confused_with"] != ""]
    pairs = pair_listing(confused[["cell_type", "confused_with"]].to_numpy())
    tested, alone = types[~types["is_one_cell"]], types.loc[types["is_one_cell"], "cell_type"].unique()
    faint = poor.loc[poor["confused_with"] == "", "cell_type"].unique()
    findings = [f"These types are taken for each other: {pairs}."] if pairs else []
    findings += [f"These are recovered poorly: {listing(faint, most=8)}."] if len(faint) else []
    if len(tested) and not findings:
        every = "Every other type" if len(alone) else "Every type"
        findings.append(f"{every} is recovered from known mixtures, at r = {tested['r'].min():.2f} or more.")
    if len(alone):
        findings.insert(0, f"Not tested, as one cell cannot be held out from its own signature: {listing(alone)}.")
    if tested.empty:
        findings.append("How cells vary is not known, so the intervals are too narrow.")
    if (types["spots_from"] != "held-out cells").any():
        findings.append(
            "With signatures and no cells, the mixtures were drawn from the model. Real cells vary more, so this "
            "test flatters."
        )
    cures = [edits.for_pairs] * bool(pairs)
    cures += ["Trust a poorly recovered type only above its detection limit."] * bool(len(faint))
    return verdict(
        "self_test",
        "Self-test",
        "warn" if len(poor) else "pass",
        pd.concat([poor, tested])["r"].min(),
        measure="lowest correlation of a type's estimated with its true proportion, in known mixtures",
        reason=" ".join(findings),
        cure=" ".join(cures),
        cell_types=[*poor["cell_type"], *confused["confused_with"]],
    )

"""Did the plan warn of the sections or the reference? design.py judges the study's design."""

from spotatlas.core.messages import listing
from spotatlas.plan.schema import Plan
from spotatlas.qc.verdicts import Check, verdict


def check_inputs(plan: Plan) -> Check:
    """A type with too few cells is left out unasked, and the tissue may be full of it."""
    too_few = [name for name, reason in plan.left_out_types.items() if "reference.min_cells" in reason]
    findings = plan.warnings[:5] + ["results/plan.txt has more."] * (len(plan.warnings) > 5)
    cures = ["Correct what the warnings name, unless you intended it."] * bool(plan.warnings)
    if too_few:
        findings.append(f"Left out for having too few cells in the reference: {listing(too_few, most=8)}.")
        cures.append(
            "Where the tissue has a type that was left out, others are overestimated in its place. Add cells of it, "
            "or lower reference.min_cells. If the tissue lacks it, list it in reference.exclude_types."
        )
    asked = [name for name in plan.left_out_types if name not in too_few]
    notes = [f"Left out as you asked: {listing(asked, most=8)}."] if asked else []
    return verdict(
        "inputs",
        "Inputs",
        "warn" if findings else "pass",
        len(plan.warnings) + bool(too_few),
        measure="number of warnings about the sections and the reference",
        reason=" ".join([*(findings or ["The sections and the reference were read without a warning."]), *notes]),
        cure=" ".join(cures),
    )

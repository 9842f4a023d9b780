"""Did the plan warn of anything?"""

from spotatlas.plan.schema import Plan
from spotatlas.qc.verdicts import Check, verdict


def check_inputs(plan: Plan) -> Check:
    left_out = [f"The type '{name}' was left out ({reason})." for name, reason in plan.left_out_types.items()]
    more = ["results/plan.txt has more."] * (len(plan.warnings) > 5)
    return verdict(
        "inputs",
        "Inputs",
        "warn" if plan.warnings else "pass",
        len(plan.warnings),
        measure="number of warnings about the inputs",
        reason=" ".join([*(plan.warnings[:5] or ["The inputs raised no warning."]), *more, *left_out[:5]]),
        cure="Correct what the warnings name, unless you intended it.",
    )

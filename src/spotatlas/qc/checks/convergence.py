"""Did each fit converge?"""

import numpy as np

from spotatlas.core.messages import counted
from spotatlas.engine.schedule import USUAL_MAX_STEPS
from spotatlas.qc.training import NOTHING_TRAINED, Training
from spotatlas.qc.verdicts import (
    WORST_FIRST,
    Above,
    Check,
    Status,
    verdict,
    worst,
)

LEAST_STEPS = 100
LATE_LOSS_DROP = Above(0.002, 0.02)
FUSED_LATE_LOSS_DROP = Above(0.01, 0.05)  # its falling learning rate lowers even a converged loss
SETBACKS = Above(1)


def late_drop(training: Training) -> float:
    """How far the loss fell between the last two fifths of training. Medians, because it is noisy."""
    losses = training.record.losses
    fifth = max(1, len(losses) // 5)
    if len(losses) < 2:
        return np.nan
    before, last = np.median(losses[-2 * fifth : -fifth]), np.median(losses[-fifth:])
    return float((before - last) / abs(last))


def judge_training(training: Training) -> Status:
    record = training.record
    if record.steps < LEAST_STEPS:
        return "fail"
    if record.converged is None:
        return LATE_LOSS_DROP.judge(late_drop(training))
    # A schedule that was cut short still lowers its rate, which flattens the curve.
    by_rule: Status = "pass" if record.converged else "warn"
    return worst([by_rule, FUSED_LATE_LOSS_DROP.judge(late_drop(training)), SETBACKS.judge(record.setbacks)])


def check_convergence(trainings: list[Training]) -> Check:
    ranked = sorted(trainings, key=lambda each: (WORST_FIRST.index(judge_training(each)), -late_drop(each)))
    if short := [each for each in ranked if judge_training(each) != "pass"]:
        record = short[0].record
        setbacks = f", and diverged and went back {counted(record.setbacks, 'time')}" if record.setbacks else ""
        reason = (
            f"The loss did not settle in {len(short)} of {counted(len(ranked), 'fit')}. The worst, {short[0].name}, "
            f"stopped after {counted(record.steps, 'step')}{setbacks}."
        )
    elif ranked:
        steps = max(each.record.steps for each in ranked)
        reason = f"The loss levelled off in every fit ({len(ranked)}), within {counted(steps, 'step')}."
    else:
        reason = NOTHING_TRAINED
    return verdict(
        "convergence",
        "Convergence",
        worst(judge_training(each) for each in ranked),
        late_drop(ranked[0]) if ranked else np.nan,
        measure="relative fall of the loss between the last two fifths of training, in the worst fit",
        reason=reason,
        cure=f"Set mapping.max_steps to {max(USUAL_MAX_STEPS, 2 * ranked[0].record.steps)} or more, and run "
        "again. Until then, the other checks mean less."
        if short and not short[0].record.converged
        else "Look at the loss curve. If it is unsteady or still falls, check that the reference matches the tissue, "
        "and compare the maps with those from another seed.",
    )

"""Did each fit converge?"""

from collections.abc import Sequence

import numpy as np

from spotatlas.atlas.format import HowTrained
from spotatlas.config.fitting import STOCK_STEPS
from spotatlas.core.messages import counted
from spotatlas.engine.fit import TrainingRecord
from spotatlas.engine.schedule import USUAL_MAX_STEPS
from spotatlas.model.tuned.learning import STEPS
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
    """How far the loss fell, or rose, between the last two fifths of training. Medians, because it is noisy."""
    losses = training.record.losses
    fifth = max(1, len(losses) // 5)
    if len(losses) < 2:
        return np.nan
    before, last = np.median(losses[-2 * fifth : -fifth]), np.median(losses[-fifth:])
    return float(abs((before - last) / last))


def judge_training(training: Training) -> Status:
    record = training.record
    if record.engine == "direct":  # its loss is nearly level long before the genes' factors are
        return "pass" if record.converged and record.steps >= STEPS else "warn"
    if record.steps < LEAST_STEPS:
        return "fail"
    if record.converged is None:
        return LATE_LOSS_DROP.judge(late_drop(training))
    # A schedule that was cut short still lowers its rate, which flattens the curve.
    by_rule: Status = "pass" if record.converged else "warn"
    return worst([by_rule, FUSED_LATE_LOSS_DROP.judge(late_drop(training)), SETBACKS.judge(record.setbacks)])


def _judge_earlier(training: HowTrained) -> Status:
    """An atlas keeps no loss curve, so this finds only fits that were cut short."""
    is_direct = training.engine == "direct"
    if training.steps is not None and training.steps < (STEPS if is_direct else LEAST_STEPS):
        return "warn" if is_direct else "fail"
    return "warn" if training.converged is False else "pass"


def _cure(record: TrainingRecord) -> str:
    if record.engine == "direct" and record.steps < STEPS:
        return "Delete mapping.max_steps, and run again. Until then, the other checks mean less."
    if record.converged or record.engine == "direct":
        return (
            "Look at the loss curve. If it is unsteady or still falls, check that the reference matches the tissue, "
            "and compare the maps with those from another seed."
        )
    steps = max(STOCK_STEPS if record.converged is None else USUAL_MAX_STEPS, 2 * record.steps)
    return f"Set mapping.max_steps to {steps} or more, and run again. Until then, the other checks mean less."


def check_convergence(trainings: list[Training], earlier: Sequence[HowTrained] = ()) -> Check:
    """`earlier` are the fits of an atlas that this run extends, whose estimates and gene parameters it keeps."""
    # Spots that are solved with given parameters leave no loss curve, and say nothing of those parameters.
    learnt = [each for each in trainings if each.record.engine != "direct" or each.record.losses]
    ranked = sorted(
        learnt, key=lambda each: (WORST_FIRST.index(judge_training(each)), -np.nan_to_num(late_drop(each), nan=-1))
    )
    if short := [each for each in ranked if judge_training(each) != "pass"]:
        record = short[0].record
        setbacks = f", and diverged and went back {counted(record.setbacks, 'time')}" if record.setbacks else ""
        reason = (
            f"The loss did not settle in {len(short)} of {counted(len(ranked), 'fit')}. The worst, {short[0].name}, "
            f"stopped after {counted(record.steps, 'step')}{setbacks}."
        )
    elif ranked:
        steps = max(each.record.steps for each in ranked)
        fits = "The fit" if len(ranked) == 1 else f"All {len(ranked)} fits"
        reason = f"{fits} of this run had stopped improving within {counted(steps, 'step')}."
    elif trainings:
        reason = "Nothing was learnt anew: the new sections were solved with the finished atlas's parameters."
    else:
        reason = NOTHING_TRAINED
    cure = _cure(short[0].record) if short else ""
    if inherited := [status for status in map(_judge_earlier, earlier) if status != "pass"]:
        reason = f"A fit of the atlas that this run extends did not converge. {reason}"
        cure = f"Unset mapping.extend, and fit all sections without mapping.max_steps, or with more. {cure}".strip()
    return verdict(
        "convergence",
        "Convergence",
        worst([*map(judge_training, ranked), *inherited]),
        np.nan_to_num(late_drop(ranked[0])) if ranked else np.nan,
        measure="relative change of the loss between the last two fifths of training, in the worst fit",
        reason=reason,
        cure=cure,
    )

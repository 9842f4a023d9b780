"""How each fit went, beside what the plan expected of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from spotatlas.engine.fit import Fit, TrainingRecord
from spotatlas.plan.schema import Device, Plan

NOTHING_TRAINED = "Nothing was trained: every section comes from the finished atlas."


@dataclass(frozen=True)
class Training:
    name: str
    record: TrainingRecord
    estimated_bytes: int
    estimated_minutes: float


def read_trainings(plan: Plan, fit_files: Mapping[str, Path], globals_files: Mapping[str, Path]) -> list[Training]:
    trainings = []
    for label, files in (("shared parameters, on chunk", globals_files), ("chunk", fit_files)):
        for name, file in files.items():
            record, chunk = Fit.load(file).record, plan.chunk(name)
            device: Device = "cuda" if record.device.startswith("cuda") else "cpu"
            trainings.append(Training(f"{label} {name}", record, chunk.device_bytes[device], chunk.minutes[device]))
    return trainings

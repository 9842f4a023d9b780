"""The stages that fit the mapping model."""

from pathlib import Path

from spotatlas.core.receipts import write_receipt
from spotatlas.core.stage import stage
from spotatlas.engine.interface import Hardware
from spotatlas.fitting.checkpoints import train
from spotatlas.fitting.planned import PlannedAtlas, by_chunk


@stage
def fit_globals(
    *,
    plan: Path,
    selection: Path,
    sections: Path,
    signatures: Path,
    fit: Path,
    receipt: Path,
    chunk: str,
    checkpoints: Path,
    hardware: Hardware,
) -> None:
    planned = PlannedAtlas.load(plan, selection, sections, signatures)
    train(planned.globals_problem(chunk), planned.plan.engine, hardware, checkpoints).save(fit)
    write_receipt(receipt, fit, planned.plan.chunk(chunk).globals_fingerprint)


@stage
def fit_chunk(
    *,
    plan: Path,
    selection: Path,
    sections: Path,
    signatures: Path,
    shared: list[Path],
    fit: Path,
    receipt: Path,
    chunk: str,
    checkpoints: Path,
    hardware: Hardware,
) -> None:
    """`shared` holds the fits of the assay's shared parameters, if its chunks have any."""
    planned = PlannedAtlas.load(plan, selection, sections, signatures)
    problem = planned.chunk_problem(chunk, by_chunk(shared))
    train(problem, planned.plan.engine, hardware, checkpoints).save(fit)
    write_receipt(receipt, fit, planned.plan.chunk(chunk).fingerprint)

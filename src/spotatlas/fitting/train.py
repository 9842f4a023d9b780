"""The stages that fit the mapping model."""

from pathlib import Path

from spotatlas.core.receipts import write_receipt
from spotatlas.core.stage import stage
from spotatlas.engine.interface import Hardware
from spotatlas.fitting.checkpoints import train
from spotatlas.fitting.planned import PlannedAtlas, by_chunk
from spotatlas.fitting.tuned import fit_assay, fit_spots


@stage
def fit_globals(
    *,
    plan: Path,
    selection: Path,
    sections: Path,
    signatures: Path,
    held_out: list[Path],
    fit: Path,
    receipt: Path,
    chunk: str,
    checkpoints: Path,
    hardware: Hardware,
) -> None:
    planned = PlannedAtlas.load(plan, selection, sections, signatures)
    if planned.plan.is_tuned:
        fit_assay(planned, chunk, held_out, hardware).save(fit)
    else:
        train(planned.globals_problem(chunk), planned.plan.engine, hardware, checkpoints).save(fit)
    write_receipt(receipt, fit, planned.plan.chunk(chunk).globals_fingerprint)


@stage
def fit_chunk(
    *,
    plan: Path,
    selection: Path,
    sections: Path,
    signatures: Path,
    held_out: list[Path],
    shared: list[Path],
    fit: Path,
    receipt: Path,
    chunk: str,
    checkpoints: Path,
    hardware: Hardware,
) -> None:
    """`shared` holds the fits of the assay's shared parameters, if its chunks have any."""
    planned = PlannedAtlas.load(plan, selection, sections, signatures)
    if planned.plan.is_tuned:
        fit_spots(planned, chunk, shared, held_out, hardware).save(fit)
    else:
        train(planned.chunk_problem(chunk, by_chunk(shared)), planned.plan.engine, hardware, checkpoints).save(fit)
    write_receipt(receipt, fit, planned.plan.chunk(chunk).fingerprint)

"""Write qc.json: the verdicts, worst first, and the measurements behind them."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.files import atomic, write_json
from spotatlas.core.stage import stage
from spotatlas.fitting.planned import PlannedAtlas, by_chunk
from spotatlas.qc import cell_types, sections
from spotatlas.qc.blocks import Reconstruction
from spotatlas.qc.evidence import collect
from spotatlas.qc.pseudobulk import pseudobulk_writer
from spotatlas.qc.seams import check_seams, measure_seams
from spotatlas.qc.spot_totals import check_spot_totals
from spotatlas.qc.tally import BINS_PER_DECADE
from spotatlas.qc.training import Training, check_convergence, check_resources, read_trainings
from spotatlas.qc.verdicts import WORST_FIRST, worst

log = logging.getLogger(__name__)


@stage
def examine(
    *,
    plan: Path,
    selection: Path,
    sections: Path,
    signatures: Path,
    fits: list[Path],
    shared: list[Path],
    atlas: Path,
    qc: Path,
    pseudobulk: Path,
    unexplained: Path,
) -> None:
    """pseudobulk.h5ad is written here, as it needs the same pass over the counts."""
    planned = PlannedAtlas.load(plan, selection, sections, signatures)
    write_json(qc, _judge(planned, AtlasFile(atlas), by_chunk(fits), by_chunk(shared), pseudobulk, unexplained))


def _judge(
    planned: PlannedAtlas,
    atlas: AtlasFile,
    fit_files: Mapping[str, Path],
    globals_files: Mapping[str, Path],
    pseudobulk: Path,
    unexplained: Path,
) -> dict[str, Any]:
    model = Reconstruction(planned, atlas)
    with pseudobulk_writer(pseudobulk, atlas) as write:
        evidence = collect(planned, atlas, model, write)
    trainings = read_trainings(planned.plan, fit_files, globals_files)
    chunks = measure_seams(planned.selection, model.abundance, fit_files)
    checks = [
        check_convergence(trainings, max_steps=planned.plan.max_steps),
        sections.check_reference_fit(evidence.sections, evidence.groups),
        check_spot_totals(atlas),
        sections.check_outliers(evidence.sections),
        *([sections.check_new_sections(evidence.sections)] if planned.extended else []),
        cell_types.check_markers(evidence.types),
        cell_types.check_similar(evidence.types),
        cell_types.check_flat(evidence.types),
        check_seams(chunks, shares_globals=bool(globals_files)),
        sections.check_dropped(evidence.sections, planned.plan),
        sections.check_inputs(planned.plan),
        check_resources(trainings, planned.plan),
    ]
    checks.sort(key=lambda check: WORST_FIRST.index(check.status))
    with atomic(unexplained) as partial:
        np.save(partial, np.reshape(evidence.excess, (len(evidence.groups), len(atlas.obs))))
    for check in checks:
        log.info("%s: %s. %s", check.name, check.status, check.reason)
    return {
        "status": worst(check.status for check in checks),
        "checks": [asdict(check) for check in checks],
        "sections": _records(evidence.sections),
        "cell_types": _records(evidence.types),
        "unexplained": {"strongest": evidence.strongest_pattern, "groups": list(map(asdict, evidence.groups))},
        "chunks": _records(chunks),
        "fits": [_about(training) for training in trainings],
        "reconstruction": {"bins_per_decade": BINS_PER_DECADE, "histogram": evidence.histogram.tolist()},
    }


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """With null for NaN."""
    return json.loads(table.to_json(orient="records", double_precision=6))


def _about(training: Training) -> dict[str, Any]:
    estimates = {"estimated_bytes": training.estimated_bytes, "estimated_seconds": 60 * training.estimated_minutes}
    return {"name": training.name, "status": training.status, **estimates, **asdict(training.record)}

"""Write qc.json: the verdicts, worst first, and the measurements behind them."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.files import write_csv, write_json
from spotatlas.core.stage import stage
from spotatlas.fitting.planned import PlannedAtlas, by_chunk
from spotatlas.qc.blocks import Reconstruction
from spotatlas.qc.checks.background import check_background
from spotatlas.qc.checks.convergence import check_convergence, judge_training
from spotatlas.qc.checks.dropped import check_dropped
from spotatlas.qc.checks.flat_types import check_flat
from spotatlas.qc.checks.inputs import check_inputs
from spotatlas.qc.checks.markers import check_markers
from spotatlas.qc.checks.new_sections import check_new_sections
from spotatlas.qc.checks.outlying_sections import check_outliers
from spotatlas.qc.checks.reference_fit import check_reference_fit, spots_searched, unknown_populations
from spotatlas.qc.checks.resources import check_resources
from spotatlas.qc.checks.seams import check_seams, measure_rounds, measure_seams
from spotatlas.qc.checks.self_test_recovery import check_self_test
from spotatlas.qc.checks.similar_types import check_similar
from spotatlas.qc.checks.spot_totals import check_spot_totals
from spotatlas.qc.evidence import collect
from spotatlas.qc.pseudobulk import pseudobulk_writer
from spotatlas.qc.tally import BINS_PER_DECADE
from spotatlas.qc.training import Training, read_trainings
from spotatlas.qc.verdicts import overall
from spotatlas.qc.wording import ReferenceEdits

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
    held_out: list[Path],
    atlas: Path,
    qc: Path,
    self_test: Path,
    pseudobulk: Path,
    unknown_types: Path,
) -> None:
    """pseudobulk.h5ad is written here, as it needs the same pass over the counts."""
    planned, merged = PlannedAtlas.load(plan, selection, sections, signatures), AtlasFile(atlas)
    recovery = merged.about["self_test"].drop(columns=["noise_floor", "noise_slope"], errors="ignore").round(4)
    write_csv(self_test, recovery)
    unknown = unknown_populations(planned, merged, held_out)
    write_csv(unknown_types, unknown.drop(columns="section").round(4))

    model = Reconstruction(planned, merged)
    with pseudobulk_writer(pseudobulk, merged) as write:
        evidence = collect(planned, merged, model, write)
    trainings = read_trainings(planned.plan, by_chunk(fits), by_chunk(shared))
    chunks = measure_seams(planned, by_chunk(fits))
    rounds = measure_rounds(planned, model.abundance, by_chunk(shared))

    edits, is_tuned = ReferenceEdits.of(planned.plan), planned.plan.is_tuned
    assays = {assay.name for assay in planned.plan.assays}
    earlier = [each.training for each in planned.extended.models if each.assay in assays] if planned.extended else []
    n_searched = spots_searched(merged, is_tuned=is_tuned)
    checks = [
        check_convergence(trainings, earlier),
        check_reference_fit(unknown, n_spots=n_searched, is_set_apart=is_tuned, is_extension=bool(earlier)),
        check_background(evidence.sections, is_tuned=is_tuned),
        check_spot_totals(merged, is_tuned=is_tuned),
        check_outliers(evidence.sections, is_tuned=is_tuned),
        *([check_new_sections(evidence.sections)] if planned.extended else []),
        check_self_test(recovery, edits),
        check_markers(evidence.types),
        check_similar(evidence.types, edits),
        check_flat(evidence.types, edits),
        check_seams(chunks, rounds, planned.plan, is_extension=bool(earlier)),
        check_dropped(evidence.sections, planned.plan),
        check_inputs(planned.plan),
        check_resources(trainings, planned.plan),
    ]
    verdicts = overall(map(asdict, checks))
    for check in verdicts["checks"]:
        log.info("%(name)s: %(status)s. %(reason)s", check)
    measured = {
        "sections": _records(evidence.sections),
        "cell_types": _records(evidence.types),
        "unknown_types": _records(unknown),
        "self_test": _records(recovery),
        "chunks": _records(chunks),
        "fits": [_about(training) for training in trainings],
        "reconstruction": {"bins_per_decade": BINS_PER_DECADE, "histogram": evidence.histogram.tolist()},
    }
    write_json(qc, verdicts | measured)


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """With null for NaN."""
    return json.loads(table.to_json(orient="records", double_precision=6))


def _about(training: Training) -> dict[str, Any]:
    estimates = {"estimated_bytes": training.estimated_bytes, "estimated_seconds": 60 * training.estimated_minutes}
    return {"name": training.name, "status": judge_training(training), **estimates, **asdict(training.record)}

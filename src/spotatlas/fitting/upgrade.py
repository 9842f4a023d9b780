"""Take over what release 0.1.0 trained. It wrote no receipts, so each file gets one if it can be shown to be current.

The paths in this file are that release's, and do not follow the rules'.
"""

import filecmp
import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.atlas.format import abundance_key
from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.digests import digest
from spotatlas.core.errors import UserError
from spotatlas.core.files import atomic
from spotatlas.core.logs import log
from spotatlas.core.reading import reading_back
from spotatlas.core.receipts import is_current, write_receipt
from spotatlas.core.stage import stage
from spotatlas.engine.fit import Fit
from spotatlas.engine.interface import Problem
from spotatlas.fitting.checkpoints import checkpoint_file
from spotatlas.fitting.planned import PlannedAtlas
from spotatlas.fitting.signatures import regression_checkpoint, untrained_signatures
from spotatlas.inputs.reference.summary import ReferenceSummary
from spotatlas.inputs.tables.signature_table import read_signatures
from spotatlas.plan.fingerprints import add_chunk_fingerprints
from spotatlas.plan.schema import Assay, Plan
from spotatlas.plan.selection import Selection

_CHECKPOINTS = "[0-9a-f]" * 32 + ".npz"
_SECONDS_TO_COPY = 5  # a copied project's files are this far apart in time, in any order


@stage
def keep_first_release_fits(*, plan: Path, selection: Path, sections: Path, summary: list[Path], results: Path) -> None:
    """Where that release fitted an assay in chunks, the plan is changed to match, for as long as those fits hold."""
    made, chosen = Plan.load(plan), Selection.load(selection)
    as_then = made.model_copy(deep=True)
    for assay in as_then.assays:
        _share_from_first_chunk(as_then, assay, chosen)
    signatures, receipt = results / "signatures.csv", results / "work/signatures.json"
    try:
        if signatures.exists() and not receipt.exists() and _signatures_are_current(made, summary, results):
            _take_over(replace(PlannedAtlas.load(plan, selection, sections, signatures), plan=as_then), results)
            if summary and made.signature_origin.method != "means":
                _keep_regression(made, ReferenceSummary.load(summary[0]), results)
            write_receipt(receipt, signatures, made.signatures_fingerprint)
    except UserError as error:
        log.warning("The results of the earlier release cannot be read, and will be made again: %s", error)
    for assay in made.assays:
        if first := assay.globals_from:
            file = results / f"work/globals/{first}.npz"
            if is_current(file.with_suffix(".json"), file, as_then.chunk(first).globals_fingerprint):
                _share_from_first_chunk(made, assay, chosen)
                made.save(plan)


def _share_from_first_chunk(plan: Plan, assay: Assay, selection: Selection) -> None:
    assay.globals_chunks = assay.globals_chunks[:1]
    add_chunk_fingerprints(plan, assay, selection)


def _take_over(planned: PlannedAtlas, results: Path) -> None:
    # The checkpoints say exactly what was fitted, but users may have deleted them.
    has_checkpoints = any(results.glob(f"work/checkpoints/{_CHECKPOINTS}"))
    for assay in planned.plan.assays:
        if assay.priors == "cell2location":
            by_atlas = not has_checkpoints and _atlas_agrees(planned, assay.name, results)
            _keep_fits(planned, assay.name, results, by_atlas=by_atlas)


def _signatures_are_current(plan: Plan, summary: list[Path], results: Path) -> bool:
    signatures, earlier = results / "signatures.csv", results / "work/reference.npz"
    stored = read_signatures(signatures).astype(np.float32)
    if not summary or plan.signature_origin.method == "means":
        return stored.equals(untrained_signatures(plan, summary).astype(np.float32))
    if not (earlier.exists() and (results / "atlas.h5ad").exists()):
        return False
    atlas, now = AtlasFile(results / "atlas.h5ad"), ReferenceSummary.load(summary[0])
    with reading_back(earlier), np.load(earlier) as before:
        numbers = digest(before["groups"], before["n_cells"], before["sums"], tuple(before["histogram"]))
    return (
        numbers == now.fingerprint()
        and (list(stored.index), list(stored.columns)) == (list(now.genes["name"]), now.cell_types)
        and stored.equals(atlas.signatures)
        and (atlas.signature_origin.method, atlas.about["config"]["seed"]) == (plan.signature_origin.method, plan.seed)
        # Or the reference changed after the atlas was made, and only `snakemake plan` has seen that.
        and earlier.stat().st_mtime < atlas.path.stat().st_mtime + _SECONDS_TO_COPY
    )


def _keep_regression(plan: Plan, cells: ReferenceSummary, results: Path) -> None:
    """That release had no checkpoint of it. A new name for a type would repeat it, and with it every fit."""
    with atomic(regression_checkpoint(results / "work/checkpoints", cells, plan)) as partial:
        np.save(partial, read_signatures(results / "signatures.csv").to_numpy(np.float32).T)


def _keep_fits(planned: PlannedAtlas, name: str, results: Path, *, by_atlas: bool) -> None:
    assay, checkpoints = planned.plan.assay(name), results / "work/checkpoints"

    def keep(file: Path, chunk: str, problem: Problem, fingerprint: str) -> bool:
        twin = claim_checkpoint(planned, chunk, problem, checkpoints)
        if is_kept := file.exists() and (by_atlas or bool(twin and filecmp.cmp(twin, file, shallow=False))):
            write_receipt(file.with_suffix(".json"), file, fingerprint)
            log.info("Keeping %s from the earlier release", file)
        return is_kept

    shared = {first: results / f"work/globals/{first}.npz" for first in assay.globals_chunks}
    for first, file in shared.items():
        if not keep(file, first, planned.globals_problem(first), planned.plan.chunk(first).globals_fingerprint):
            return
    for chunk in planned.plan.chunks:
        if chunk.assay == name:
            problem = planned.chunk_problem(chunk.name, shared)
            keep(results / f"work/fits/{chunk.name}.npz", chunk.name, problem, chunk.fingerprint)


def _atlas_agrees(planned: PlannedAtlas, name: str, results: Path) -> bool:
    """Whether the finished atlas was made from the stored fits, and from the spots and settings that are planned."""
    plan, files = planned.plan, {chunk.name: results / f"work/fits/{chunk.name}.npz" for chunk in planned.plan.chunks}
    if not all(path.exists() for path in [results / "atlas.h5ad", *files.values()]):
        return False
    atlas, assay, spots = AtlasFile(results / "atlas.h5ad"), plan.assay(name), planned.selection.spots
    if "signature_origin" in atlas.keys("uns/spotatlas"):  # a later release's, whose fits have their own receipts
        return False
    columns = ["section", "barcode", "assay", "chunk", "nuclei"]
    before = atlas.obs.rename(columns={"mapped_counts": "total"}).reindex(columns=[*columns, "total"])
    if not np.array_equal(before.astype(str), spots[[*columns, "total"]].astype(str)):
        return False
    models = [model for model in atlas.models if model.assay == name and set(model.chunks) <= set(files)]
    means = pd.DataFrame(atlas.values(abundance_key("means")))
    return (
        atlas.about["config"]["mapping"].get("max_steps") == plan.max_steps
        and atlas.signatures.equals(planned.signatures.astype(np.float32))
        and all(
            (model.genes, model.priors) == (planned.selection.genes[name], planned.priors(name))
            and (model.training.engine, model.training.seed) == (plan.engine, plan.seed)
            and model.training.detection_alpha == [assay.section_alphas[section] for section in model.sections]
            and model.training.shares_globals == bool(assay.globals_from)
            and model.training.nuclei_error in (None, plan.nuclei_error)
            for model in models
        )
        and all(_holds(means, planned, chunk, files[chunk]) for model in models for chunk in model.chunks)
    )


def _holds(means: pd.DataFrame, planned: PlannedAtlas, chunk: str, file: Path) -> bool:
    fitted, found = planned.selection.fitted_in(chunk), Fit.load(file).sites["w_sf"].mean()
    is_own = (fitted["chunk"] == chunk).to_numpy()
    return len(found) == len(fitted) and np.allclose(found[is_own], means.loc[fitted.index[is_own]], rtol=1e-5, atol=0)


def claim_checkpoint(planned: PlannedAtlas, chunk: str, problem: Problem, checkpoints: Path) -> Path | None:
    """If that release finished this problem, give its checkpoint today's name, and return that."""
    if (problem.priors, problem.stands_for) != ("cell2location", 1) or not any(checkpoints.glob(_CHECKPOINTS)):
        return None
    priors = float(problem.cells_per_spot), float(problem.detection_mean), problem.nuclei_error
    sizes = list(zip(planned.selection.sections_in(chunk), map(len, problem.sections), strict=False))
    about = "0.1.0", planned.plan.engine, priors, problem.seed, problem.max_steps, sizes, sorted(problem.frozen)
    hashed = hashlib.sha256(repr(about).encode())
    frozen = [np.stack(problem.frozen[site]) for site in sorted(problem.frozen)]
    for array in (problem.signatures, problem.detection_alpha, *frozen, problem.nuclei):
        hashed.update(b"" if array is None else array.tobytes())
    for section in problem.sections:
        for block in section.blocks():
            for part in (block.indptr, block.indices, block.data):
                hashed.update(part)
    path = checkpoints / f"{hashed.hexdigest()[:32]}.npz"
    if not path.exists():
        return None
    return path.replace(checkpoint_file(checkpoints, planned.plan.engine, problem.fingerprint()))

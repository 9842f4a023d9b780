"""Make the plan."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from spotatlas.atlas.reader import AtlasFile
from spotatlas.config import Chunking, Genes, MappingModel, Nuclei, Reference
from spotatlas.config.limits import MIN_SHARED_GENES
from spotatlas.config.sheet import SheetColumns, assay_warnings, by_section
from spotatlas.core.errors import UserError, collecting
from spotatlas.core.files import write_csv
from spotatlas.core.logs import log
from spotatlas.core.messages import choices
from spotatlas.core.stage import stage
from spotatlas.inputs.genes.matching import GeneMatch, match_genes
from spotatlas.nuclei.record import ImageNuclei, SectionNuclei
from spotatlas.plan import costs
from spotatlas.plan.budget import Budget, fewest_chunks
from spotatlas.plan.chunks import assign_chunks, assign_seams
from spotatlas.plan.extension import (
    extension_warnings,
    finished_chunks,
    match_finished_genes,
    refuse_former_model,
    refuse_new_priors,
)
from spotatlas.plan.fingerprints import add_fingerprints
from spotatlas.plan.nuclei import match_nuclei, mean_nuclei
from spotatlas.plan.plausibility import plausibility_warnings
from spotatlas.plan.reference_overview import ReferenceOverview
from spotatlas.plan.schema import Assay, Chunk, Device, Plan
from spotatlas.plan.selection import Selection
from spotatlas.plan.survey import Survey, survey
from spotatlas.plan.unmeasured_genes import filled_genes
from spotatlas.store.sections import SectionStore

_DEVICES: tuple[Device, ...] = ("cpu", "cuda")


@stage
def plan_chunks(
    *,
    sections: Path,
    summary: list[Path],
    counted: list[Path],
    plan: Path,
    selection: Path,
    dropped: Path,
    sheet: SheetColumns | None,
    section_key: str,
    reference: Reference,
    genes: Genes,
    min_counts: int,
    mapping: MappingModel,
    nuclei: Nuclei,
    chunking: Chunking,
    seed: int,
    budget: Budget,
    replaces_earlier_model: bool,
) -> None:
    """`summary` holds the reference's, unless the signatures are given, and `counted` the images' nuclei, if any."""
    extended = AtlasFile(mapping.extend) if mapping.extend else None
    if extended:
        refuse_former_model(extended)
        refuse_new_priors(extended, by_section(sheet))
        overview = ReferenceOverview.of_table(str(mapping.extend), extended.signatures, extended.signature_origin)
    elif reference.signatures:
        overview = ReferenceOverview.of_given(reference)
    else:
        overview = ReferenceOverview.of_cells(summary[0], reference, genes, seed=seed)
    store = SectionStore(sections)
    in_images = ImageNuclei.load(counted[0]).sections if counted else {}
    request = _Request(
        by_section(sheet), section_key, genes, min_counts, mapping, nuclei, in_images, chunking, seed, budget
    )
    made, chosen = _make_plan(request, store, overview, extended)
    made.replaces_earlier_model = replaces_earlier_model
    add_fingerprints(made, chosen, overview, extended)
    chosen.save(selection)
    write_csv(dropped, chosen.dropped)
    made.save(plan)
    for warning in made.warnings:
        log.warning("Warning: %s", warning)


@dataclass(frozen=True)
class _Request:
    sheet: pd.DataFrame
    section_key: str
    genes: Genes
    min_counts: int
    mapping: MappingModel
    nuclei: Nuclei
    in_images: dict[str, SectionNuclei]
    chunking: Chunking
    seed: int
    budget: Budget


def _make_plan(
    request: _Request, store: SectionStore, reference: ReferenceOverview, extended: AtlasFile | None
) -> tuple[Plan, Selection]:
    budget = request.budget
    matches = _match_assays(request, store, reference, extended)
    first_free = 1 + max(map(int, extended.obs["chunk"].unique())) if extended else 1

    chunks: list[Chunk] = []
    assays, kept, dropped = [], [], [store.excluded]
    for name in matches:
        is_fixed = bool(extended and extended.model_of(name))
        match, found = _measured(request, store, reference, name, matches[name], is_fixed=is_fixed)
        matches[name] = match
        spots = found.kept.assign(assay=name, seam_chunk="")
        spots["chunk"] = finished_chunks(extended, spots) if extended else ""
        new = spots[spots["chunk"] == ""]
        own: list[Chunk] = []
        density = float(found.seen.to_numpy().sum()) / len(spots) / len(match.names)
        if len(new):
            sizes = len(match.names), len(reference.cell_types), new["section"].nunique(), found.distinct_counts
            whole = costs.Shape(len(new), *sizes, ranks=request.mapping.gpus, density=density)
            n_chunks = fewest_chunks(
                whole, assay=name, budget=budget, engine=request.mapping.solver, max_spots=request.chunking.max_spots
            )
            # Index -1, for a spot that no second chunk fits, gives the closing "".
            names = np.array([*(str(first_free + len(chunks) + i) for i in range(n_chunks)), ""])
            strata = _strata(new, store, request.chunking.stratify_by)
            assigned = assign_chunks(strata, n_chunks=n_chunks, seed=request.seed)
            spots.loc[new.index, "chunk"] = names[assigned]
            spots.loc[new.index, "seam_chunk"] = names[assign_seams(assigned, n_chunks=n_chunks, seed=request.seed)]
            own = [_chunk(chunk, name, spots, whole, budget.device, request) for chunk in names[:-1]]
        shares = len(own) > 1 and request.chunking.globals == "shared" and request.mapping.engine == "fused"
        priors, (cells, alpha) = request.mapping.priors, request.mapping.of_assay(name)
        cells = cells or mean_nuclei(request.in_images, spots, request.sheet["cells_per_spot"])
        if extended and (earlier := extended.model_of(name)):
            cells, alpha = earlier.priors["cells_per_spot"], earlier.priors["detection_alpha"]
            priors = earlier.training.priors
            shares = shares and priors != "tuned"  # all that they could share is the earlier model's
        assays.append(
            Assay(
                name=name,
                sections=list(match.columns),
                finished_sections=list(spots["section"].drop(new.index).unique()),
                n_genes=len(match.names),
                mean_counts=spots["total"].mean(),
                density=density,
                removed_genes=reference.removed_genes | match.removed,
                costliest_section=match.costliest_section,
                globals_from=own[0].name if shares else None,
                globals_chunks=[chunk.name for chunk in (own[:1] if priors == "tuned" else own) if shares],
                priors=priors,
                cells_per_spot=cells,
                detection_alpha=alpha,
                section_alphas=request.sheet["detection_alpha"]
                .astype(float)
                .reindex(match.columns)
                .fillna(alpha)
                .to_dict(),
            )
        )
        chunks += own
        kept.append(spots)
        dropped.append(found.dropped)

    spots = pd.concat(kept).astype({"section": pd.CategoricalDtype(store.names)}).sort_values(["section", "row"])
    spots["nuclei"], nuclei_warnings = match_nuclei(request.nuclei, request.in_images, spots, store)
    selection = Selection(
        spots.reset_index(drop=True),
        pd.concat(dropped, ignore_index=True),
        genes={name: match.names for name, match in matches.items()},
        columns={section: columns for match in matches.values() for section, columns in match.columns.items()},
    )
    plan = Plan(
        n_spots=len(spots),
        n_genes=len(set().union(*selection.genes.values())),
        cell_types=reference.cell_types,
        reference=reference.file,
        signature_origin=reference.origin,
        signatures_share_a_total=reference.shares_a_total,
        signatures_fingerprint=reference.fingerprint,
        extends=request.mapping.extend,
        engine=request.mapping.engine,
        seed=request.seed,
        max_steps=request.mapping.max_steps,
        nuclei_error=request.nuclei.error,
        device=budget.device,
        memory_gb=budget.gib,
        memory_source=budget.source,
        assays=assays,
        chunks=chunks,
        n_dropped_spots=len(selection.dropped),
        left_out_types=reference.left_out_types,
        warnings=[
            *budget.warnings,
            *assay_warnings(request.sheet),
            *store.warnings,
            *reference.warnings,
            *dict.fromkeys(warning for match in matches.values() for warning in match.warnings),
            *nuclei_warnings,
            *(extension_warnings(extended, spots) if extended else []),
        ],
    )
    return plan, selection


def _measured(
    request: _Request,
    store: SectionStore,
    reference: ReferenceOverview,
    assay: str,
    match: GeneMatch,
    *,
    is_fixed: bool,
) -> tuple[GeneMatch, Survey]:
    """The match without the genes that were filled with zeros, unless a finished atlas has fixed its genes."""
    found = survey(store, match, min_counts=request.min_counts)
    notes: list[str] = []
    if request.genes.drop_unmeasured:
        filled, notes = filled_genes(found, reference, match.names)
    if notes and is_fixed:
        notes = [note.replace("left out", "mapping.extend has to keep", 1) for note in notes]
    elif notes:
        match = match.without(filled, step="filled with zeros where they were not measured")
        if len(match.names) < MIN_SHARED_GENES:
            raise UserError(
                *notes, f"That leaves {len(match.names)} genes, and at least {MIN_SHARED_GENES} are needed."
            )
        reference.refuse_silent_types(match.names, assay)
        found = survey(store, match, min_counts=request.min_counts)
    doubts = plausibility_warnings(reference, match.names, found)
    return replace(match, warnings=[*match.warnings, *notes, *doubts]), found


def _match_assays(
    request: _Request, store: SectionStore, reference: ReferenceOverview, extended: AtlasFile | None
) -> dict[str, GeneMatch]:
    assays = dict.fromkeys(store.assay(name) for name in store.names)
    problems = [
        f"config/config.yaml: mapping.assays names '{name}', which no section has. {choices(name, assays)}"
        for name in request.mapping.assays
        if name not in assays
    ]
    problems += _unknown_strata(request, store)
    matches = {}
    for assay in assays:
        genes = {name: store[name].genes() for name in store.names if store.assay(name) == assay}
        with collecting(problems):
            if extended and (earlier := extended.model_of(assay)):
                matches[assay] = match_finished_genes(extended, earlier.genes, reference.genes, genes)
            else:
                matches[assay] = match_genes(
                    reference.genes, genes, reference_file=reference.file, exclude=request.genes.exclude
                )
            reference.refuse_silent_types(matches[assay].names, assay)
    if extended:
        problems += [
            f"{extended.path}: section '{name}' has the assay '{assay}' there, and '{store.assay(name)}' now. "
            "Restore its assay, or unset mapping.extend to fit all afresh."
            for name, assay in extended.obs[["section", "assay"]].drop_duplicates().itertuples(index=False)
            if name in store.names and store.assay(name) != assay
        ]
    if problems:
        raise UserError(*problems)
    return matches


def _unknown_strata(request: _Request, store: SectionStore) -> list[str]:
    if not request.chunking.stratify_by:
        return []
    # A column of the sheet is the same throughout a section, and so is balanced already.
    known = {"section", "assay", request.section_key, *request.sheet}
    known.update(*(store[name].obs() for name in store.names))
    return [
        f"config/config.yaml: chunking.stratify_by names '{column}', which no section has. {choices(column, known)}"
        for column in request.chunking.stratify_by
        if column not in known
    ]


def _strata(spots: pd.DataFrame, store: SectionStore, columns: list[str]) -> pd.DataFrame:
    strata = spots[["section"]].reset_index(drop=True)
    if not columns:
        return strata
    rows = spots.groupby("section", sort=False)["row"]
    own = pd.concat([store[name].obs().reindex(index=kept, columns=columns).astype(str) for name, kept in rows])
    return strata.join(own.reset_index(drop=True).add_prefix("by "))


def _chunk(name: str, assay: str, spots: pd.DataFrame, whole: costs.Shape, device: Device, request: _Request) -> Chunk:
    n_spots, n_seam_spots = (int((spots[column] == name).sum()) for column in ("chunk", "seam_chunk"))
    shape, engine = replace(whole, spots=n_spots + n_seam_spots), request.mapping.solver
    return Chunk(
        name=name,
        assay=assay,
        n_spots=n_spots,
        n_seam_spots=n_seam_spots,
        estimated_bytes=costs.device_bytes(engine, device, shape),
        shape=shape,
        device_bytes={each: costs.device_bytes(engine, each, shape) for each in _DEVICES},
        host_bytes={each: costs.host_bytes(engine, each, shape) for each in _DEVICES},
        minutes={each: costs.minutes(engine, each, shape, request.mapping.max_steps) for each in _DEVICES},
    )

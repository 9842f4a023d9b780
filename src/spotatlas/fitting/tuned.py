"""The fits of `priors: tuned`: what they are given, and what they leave."""

from bisect import bisect_left
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.core.errors import UserError
from spotatlas.core.threads import in_threads
from spotatlas.engine.direct.fit import fit_shared, solve_spots, working_on
from spotatlas.engine.fit import Fit, TrainingRecord
from spotatlas.engine.interface import Hardware
from spotatlas.fitting.planned import PlannedAtlas
from spotatlas.inputs.genes.names import is_unsteady, shown_names
from spotatlas.inputs.reference.held_out import HeldOutCells
from spotatlas.inputs.tables.signature_table import signature_genes
from spotatlas.model.tuned.candidates import ANTIBODY
from spotatlas.model.tuned.learning import Sample
from spotatlas.model.tuned.parameters import TunedModel
from spotatlas.model.versions import MODEL_VERSIONS, VERSION_KEY
from spotatlas.plan.costs import sample_size

SPOT_COUNTS = "spot_counts"  # a chunk's array: each spot's counts by type and unknown population


def sample_of(planned: PlannedAtlas, spots: pd.DataFrame, held_out: list[Path]) -> Sample:
    """From some rows of `selection.spots`, all of one assay: as many of each section, however they are split."""
    assay, sections = planned.plan.assay(spots["assay"].iloc[0]), spots.groupby("section", observed=True)
    sizes, wanted = sections.size().to_numpy(), sample_size(assay.n_genes * assay.density, sections.ngroups)
    # What a small section cannot give, the others do.
    quota = bisect_left(range(sizes.max()), wanted, key=lambda most: np.minimum(sizes, most).sum())
    order = pd.Series(np.random.default_rng([planned.plan.seed, 2]).permutation(len(spots)), spots.index)
    chosen = spots[order.groupby(spots["section"], observed=True).rank() <= quota]
    parts = in_threads(lambda each: list(each.blocks()), planned.selection.counts(planned.store, chosen).values())

    signatures = planned.signatures.loc[planned.selection.genes[assay.name]]
    cells = HeldOutCells.load(held_out[0]) if held_out else None
    genes = signature_genes(signatures)
    if (is_left_out := is_unsteady(genes)).all():
        raise UserError(
            f"The sections of assay '{assay.name}' share only mitochondrial and ribosomal genes with the reference. "
            "Those do not tell types apart. Give a reference and sections that have all their genes."
        )
    return Sample(
        sparse.vstack([block for blocks in parts for block in blocks], "csr"),
        signatures.to_numpy(np.float32).T,
        cells.counts[:, planned.signatures.index.get_indexer(signatures.index)] if cells else None,
        cells.cell_type if cells else np.empty(0, int),
        ~is_left_out,
        shown_names(genes).str.fullmatch(ANTIBODY, case=False),
        assay.cells_per_spot,
        planned.plan.seed,
        planned.plan.max_steps,
    )


def fit_assay(planned: PlannedAtlas, chunk: str, held_out: list[Path], hardware: Hardware) -> Fit:
    """The parameters that all the chunks of this one's assay share."""
    spots, assay = planned.selection.spots, planned.plan.chunk(chunk).assay
    with working_on(hardware) as devices:
        return _versioned(fit_shared(sample_of(planned, spots[spots["assay"] == assay], held_out), devices))


def fit_spots(planned: PlannedAtlas, chunk: str, shared: list[Path], held_out: list[Path], hardware: Hardware) -> Fit:
    """A chunk that shares no parameters, and extends no atlas, learns its own first."""
    spots, earlier = planned.selection.fitted_in(chunk), planned.earlier_model(planned.plan.chunk(chunk).assay)
    with working_on(hardware) as devices:
        own = None if shared or earlier else fit_shared(sample_of(planned, spots, held_out), devices)
        arrays = earlier.tuned if earlier else (own or Fit.load(shared[0])).arrays
        model = TunedModel.from_arrays(arrays).spot_model
        sections = planned.selection.counts(planned.store, spots).values()
        narrowed = [replace(each, columns=each.columns[model.genes]) for each in sections]
        counts, record = solve_spots(model, narrowed, devices)
    if own:
        return _versioned(Fit({}, _after(own.record, record), arrays | {SPOT_COUNTS: counts}))
    return _versioned(Fit({}, record, {SPOT_COUNTS: counts}))


def _after(learning: TrainingRecord, solving: TrainingRecord) -> TrainingRecord:
    return replace(learning, seconds=learning.seconds + solving.seconds, peak_bytes=solving.peak_bytes, passes=1)


def _versioned(fit: Fit) -> Fit:
    fit.record.versions[VERSION_KEY] = str(MODEL_VERSIONS["tuned"])
    return fit

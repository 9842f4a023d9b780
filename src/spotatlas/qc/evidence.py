"""Read all counts once, and keep what the verdicts and their pictures need."""

import logging
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.atlas.format import abundance_key
from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.threads import in_threads
from spotatlas.fitting.planned import PlannedAtlas
from spotatlas.inputs.genes.names import shown_names
from spotatlas.inputs.tables.signature_table import signature_genes
from spotatlas.qc.blocks import Reconstruction, SpotBlock
from spotatlas.qc.cell_types import find_markers, measure_types
from spotatlas.qc.checks.outlying_sections import compare_sections
from spotatlas.qc.pseudobulk import Writer
from spotatlas.qc.tally import Tally

log = logging.getLogger(__name__)


@dataclass
class Evidence:
    sections: pd.DataFrame
    types: pd.DataFrame
    histogram: np.ndarray


def collect(planned: PlannedAtlas, atlas: AtlasFile, model: Reconstruction, write_pseudobulk: Writer) -> Evidence:
    parts = [
        _collect_assay(planned, atlas, model, spots, write_pseudobulk)
        for _, spots in planned.selection.spots.groupby("assay", sort=False)
    ]
    sections = pd.concat(part.sections for part in parts).set_index("section").loc[list(atlas.sections)]
    dropped = planned.selection.dropped["section"].value_counts().reindex(sections.index, fill_value=0)
    excluded = planned.store.excluded["section"].value_counts().reindex(sections.index, fill_value=0)
    sections["n_too_few_counts"] = dropped - excluded
    sections["is_new"] = ~sections.index.isin(
        [name for assay in planned.plan.assays for name in assay.finished_sections]
    )
    return Evidence(
        compare_sections(sections.reset_index()),
        pd.concat([part.types for part in parts], ignore_index=True),
        np.sum([part.histogram for part in parts], axis=0),
    )


def _collect_assay(
    planned: PlannedAtlas, atlas: AtlasFile, model: Reconstruction, spots: pd.DataFrame, write: Writer
) -> Evidence:
    assay, first = spots["assay"].iloc[0], model.numbers[spots.index[0]]
    genes, profiles = planned.selection.genes[assay], model.rates[first].profiles
    symbols = shown_names(signature_genes(planned.signatures.loc[genes])).to_numpy()
    signatures = planned.assay_signatures(assay).T
    markers = find_markers(profiles, signatures)
    members = np.column_stack([np.isin(np.arange(len(genes)), own) for own in markers])
    members, marker_counts = sparse.csr_matrix(members, dtype=np.int32), np.zeros_like(model.abundance)
    totals = spots.groupby("section", observed=True)["total"]
    sizes, medians = totals.size().to_dict(), totals.median()

    def measure(block: SpotBlock) -> tuple[str, Tally]:
        marker_counts[block.rows] = (block.counts @ members).toarray()
        return block.section, Tally.of(block, sizes[block.section], len(profiles))

    rows, histograms = [], []
    for section, parts in groupby(in_threads(measure, model.explain(spots)), itemgetter(0)):
        tally = Tally(sizes[section], *profiles.shape)
        for _, part in parts:
            tally.add(part)
        write(section, genes, tally.by_type)
        size = {"section": section, "assay": assay, "n_spots": sizes[section], "median_counts": medians[section]}
        rows.append(size | tally.measures(background_is_leak=planned.plan.is_tuned))
        histograms.append(tally.histogram)
        log.info("Checked section %s", section)

    deviations = atlas.values(abundance_key("stds"))[spots.index]
    marker_shares = marker_counts[spots.index] / spots["total"].to_numpy(np.float32)[:, None]
    places = pd.DataFrame(atlas.coordinates[spots.index], spots.index, ["x", "y"]).assign(section=spots["section"])
    places["known"] = 1 - atlas.obs["unknown_share"].to_numpy()[spots.index]
    abundance, detected = model.abundance[spots.index], signatures * atlas.models[first].sites["m_g"].mean().ravel()
    types = measure_types(detected, markers, abundance, deviations, marker_shares, places, atlas.cell_types)
    return Evidence(
        pd.DataFrame(rows),
        types.assign(assay=assay, markers=[list(symbols[own[:8]]) for own in markers]),
        np.sum(histograms, axis=0),
    )

"""Read all counts once, and keep what the verdicts and their pictures need."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter

import numpy as np
import pandas as pd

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
from spotatlas.qc.unexplained import (
    BEYOND_CHANCE,
    SEARCHED_SPOTS,
    GeneGroup,
    Pattern,
    find_patterns,
    group_sums,
    stands_out,
)

log = logging.getLogger(__name__)
_MOST_GROUPS = 4  # for each assay


@dataclass
class Evidence:
    sections: pd.DataFrame
    types: pd.DataFrame
    histogram: np.ndarray
    strongest_pattern: float = 0.0
    groups: list[GeneGroup] = field(default_factory=list)
    excess: list[np.ndarray] = field(default_factory=list)  # for each group and spot; NaN in other assays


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
        pd.Series([part.strongest_pattern for part in parts]).max(),
        [group for part in parts for group in part.groups],
        [excess for part in parts for excess in part.excess],
    )


def _collect_assay(
    planned: PlannedAtlas, atlas: AtlasFile, model: Reconstruction, spots: pd.DataFrame, write: Writer
) -> Evidence:
    assay = spots["assay"].iloc[0]
    genes, profiles = planned.selection.genes[assay], model.profiles(spots)
    symbols = shown_names(signature_genes(planned.signatures.loc[genes])).to_numpy()
    sample = spots.sample(min(len(spots), SEARCHED_SPOTS), random_state=planned.plan.seed).sort_index()
    signatures = planned.assay_signatures(assay)
    found = find_patterns(list(model.explain(sample)), signatures)
    real = [pattern for pattern in found if pattern.strength > BEYOND_CHANCE]
    patterns = sorted(real, key=lambda pattern: not stands_out(pattern, found))[:_MOST_GROUPS]

    markers = find_markers(profiles, signatures.T)
    groups = [*markers, *(pattern.columns for pattern in patterns)]
    marker_counts = np.zeros_like(model.abundance)
    excess = np.full((len(patterns), len(atlas.obs)), np.nan, np.float32)
    totals = spots.groupby("section", observed=True)["total"]
    sizes, medians = totals.size().to_dict(), totals.median()

    def measure(block: SpotBlock) -> tuple[str, Tally]:
        observed, expected = group_sums(block, groups)
        marker_counts[block.rows] = observed[: len(markers)].T
        excess[:, block.rows] = (observed[len(markers) :] + 1) / (expected[len(markers) :] + 1)
        return block.section, Tally.of(block, sizes[block.section])

    rows, histograms = [], []
    for section, parts in groupby(in_threads(measure, model.explain(spots)), itemgetter(0)):
        tally = Tally(sizes[section], *profiles.shape)
        for _, part in parts:
            tally.add(part)
        write(section, genes, tally.by_type)
        size = {"section": section, "assay": assay, "n_spots": sizes[section], "median_counts": medians[section]}
        rows.append(size | tally.measures())
        histograms.append(tally.histogram)
        log.info("Checked section %s", section)

    deviations = atlas.values(abundance_key("stds"))[spots.index]
    marker_shares = marker_counts[spots.index] / spots["total"].to_numpy(np.float32)[:, None]
    places = pd.DataFrame(atlas.coordinates[spots.index], spots.index, ["x", "y"]).assign(section=spots["section"])
    abundance = model.abundance[spots.index]
    types = measure_types(profiles, markers, abundance, deviations, marker_shares, places, atlas.cell_types)
    marked = {gene: name for name, own in zip(atlas.cell_types, markers, strict=True) for gene in symbols[own]}
    return Evidence(
        pd.DataFrame(rows),
        types.assign(assay=assay, markers=[list(symbols[own[:8]]) for own in markers]),
        np.sum(histograms, axis=0),
        found[0].strength if found else np.nan,
        list(_describe(patterns, excess, spots, symbols, marked, found)),
        list(excess),
    )


def _describe(
    patterns: list[Pattern],
    excess: np.ndarray,
    spots: pd.DataFrame,
    symbols: np.ndarray,
    marked: dict[str, str],
    found: list[Pattern],
) -> Iterable[GeneGroup]:
    for pattern, values in zip(patterns, excess, strict=True):
        peaks = pd.Series(values[spots.index], spots.index).groupby(spots["section"], observed=True).quantile(0.95)
        genes, sections = list(symbols[pattern.columns]), list(peaks.nlargest(3).index)
        known = {gene: marked[gene] for gene in genes if gene in marked}
        assay, is_notable = spots["assay"].iloc[0], stands_out(pattern, found)
        yield GeneGroup(assay, genes, pattern.coherence, pattern.fold, sections, is_notable, known)

"""The searches on which the score is fitted, and what each of their candidates really is."""

from collections.abc import Iterator
from typing import NamedTuple
from unittest.mock import patch

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import nnls
from scipy.stats import zscore

from benchmarks.score_tissues import PANELS, SECTIONS, Tissue, tissue_of
from benchmarks.unknown import CANCER
from spotatlas.engine.direct.cpu import CpuSpots
from spotatlas.inputs.genes.names import gene_table, is_unsteady
from spotatlas.model.tuned import learning
from spotatlas.model.tuned.candidates import ANTIBODY
from spotatlas.model.tuned.genes import first_genes
from spotatlas.model.tuned.likelihood import shares_of
from spotatlas.model.tuned.mimics import Profiles
from spotatlas.model.tuned.unknown import Populations, find_populations

MEASURES = ["gain", "marker distance", "in markers", "own genes", "foreign genes", "unclaimed"]
_TERMS = [*MEASURES, *(f"{name} over peers" for name in MEASURES), "misfit", "constant"]
TERMS = [f"{reference}: {term}" for reference in ("close", "far") for term in _TERMS]
MISSING_FROM, STATE_UP_TO = 0.6, 0.3  # the part of a candidate that belongs to the type that was left out
COPIES_FROM = 0.75  # the correlation of a candidate's map with one cell's
MARKER_FOLD, RICH_FOLD = 2.5, 1.5  # of a marker over the other types, and of a type's markers in its candidate

# The whole references of real sections lack cells too, so their candidates are not known to be states. These lists are
# model-labelled: markers of fat, islets, red cells, gut endocrine cells and myoepithelium, and the types that stand for
# another patient's tumour or rest on two cells.
LACKED_MARKERS = {"FABP4", "ADIPOQ", "PLIN1", "INS", "PPY", "HBB", "HBA2", "HBB-BS", "HBA-A1", "CHGA", "KRT14"}
POOR_GUIDES = {
    "breast_36_sections": (CANCER, "Normal Epithelial"),
    "visium_breast_xenium": (CANCER, "Normal Epithelial"),
    "st_pancreatic_cancer": ("Fibroblasts",),
}


class Search(NamedTuple):
    found: Populations
    types: pd.Index
    genes: pd.Index


def sample_of(tissue: Tissue, without: str = "") -> tuple[learning.Sample, pd.Index]:
    """With the names of its types."""
    reference = tissue.reference[tissue.reference.obs["cell_type"] != without]
    reference = reference[reference.obs.groupby("cell_type", observed=True).cumcount().to_numpy() < 240]
    cells, (cell_type, types) = sparse.csr_matrix(reference.X, dtype=np.float32), pd.factorize(types_of(reference))
    means = np.array([cells[cell_type == each].mean(axis=0).A1 for each in np.unique(cell_type)]) + 1e-6
    is_usable, is_antibody = (
        ~is_unsteady(gene_table(reference.var_names)),
        reference.var_names.str.fullmatch(ANTIBODY, case=False),
    )
    given = tissue.counts, means, cells if tissue.has_cells else None, cell_type, is_usable, is_antibody
    return learning.Sample(*given, cells_per_spot=8, seed=0), types


def types_of(reference: ad.AnnData) -> pd.Series:
    return reference.obs["cell_type"].astype(str)


def searched(tissue: Tissue, without: str = "") -> Search:
    (sample, types), kept = sample_of(tissue, without), {}
    with (
        patch.object(learning, "first_genes", lambda *given: kept.setdefault("genes", first_genes(*given))),
        patch.object(learning, "find_populations", lambda *given: kept.setdefault("found", find_populations(*given))),
        patch.object(learning, "_NEARLY_EMPTY", 0),  # so that the spots stay those of the truth
    ):
        learning.fit_components(sample, CpuSpots)
    return Search(kept["found"], types, tissue.reference.var_names[kept["genes"]])


def with_shares(tissue: Tissue) -> Tissue:
    """Its spots that have counts, and their true shares. A section has no truth, so its whole reference gives them."""
    tissue.counts.eliminate_zeros()
    is_kept = tissue.counts.getnnz(axis=1) >= 5
    if tissue.true is None:
        tissue = tissue._replace(counts=tissue.counts[is_kept])
        sample, types = sample_of(tissue)
        with patch.multiple(learning, LEAST_SPOTS=np.inf, _NEARLY_EMPTY=0):
            counts = learning.fit_components(sample, CpuSpots).counts_by_owner()
        return tissue._replace(true=pd.DataFrame(shares_of(counts), columns=types))
    is_kept &= tissue.true.any(axis=1).to_numpy()
    true, chosen = tissue.true[is_kept], None if tissue.chosen is None else tissue.chosen[is_kept]
    return tissue._replace(counts=tissue.counts[is_kept], true=true.div(true.sum(axis=1), axis=0), chosen=chosen)


def cases(source: str, number: int) -> Iterator[pd.DataFrame]:
    """A row for each candidate. What part of it is the type that was left out follows from the spots' true shares."""
    tissue = with_shares(tissue_of(source, number))
    true, kind = tissue.true, "sections" if source in SECTIONS else "panels" if source in PANELS else "sums"
    common = true.columns[(true.mean() >= 0.05) & true.columns.isin(types_of(tissue.reference)) & (true.shape[1] > 2)]
    common = common.drop("Normal Epithelial", errors="ignore") if source in SECTIONS else common  # it stands for tumour
    order = sorted(np.random.default_rng(number).permutation(common), key=lambda each: true[each].mean() < 0.4)
    for without in ("", *order[: 5 if source in SECTIONS else 2]):
        search = searched(tissue, without)
        evidence, signal, n_types = search.found.evidence, search.found.search.counts(), len(search.types)
        fits = np.array([nnls(true, each)[0] for each in shares_of(signal).T[n_types:]])
        parts = pd.DataFrame(shares_of(fits * true.mean().to_numpy()), columns=true.columns)
        missing = parts.get(without, pd.Series(0, parts.index))
        is_missing, is_state = missing > MISSING_FROM, missing < STATE_UP_TO
        if source in SECTIONS:
            is_rich = bool(without) and has_markers_of(without, search, tissue.reference)
            poor_guides = POOR_GUIDES.get(source, ())
            is_other = may_be_lacked(search, parts, poor_guides)
            is_missing &= (is_rich | (without == CANCER)) & (~is_other | (without in poor_guides))
            is_state &= np.logical_not(is_rich) & ~is_other
        yield pd.DataFrame(evidence.terms(), columns=TERMS).assign(
            **dict(zip(MEASURES, evidence.measures.T, strict=True)),
            tissue="breast" if "breast" in source else source.split("/")[0].removesuffix("_same_platform"),
            kind=kind,
            case=f"{source} {number} {without}",
            is_whole=not without,
            is_real=evidence.is_real,
            is_missing=is_missing & evidence.is_real,
            is_state=is_state & evidence.is_real,
            is_copy=tissue.chosen is not None and are_copies(signal[:, n_types:], tissue.chosen),
        )


def has_markers_of(kind: str, search: Search, reference: ad.AnnData) -> np.ndarray:
    """A far reference also gives a type the counts of others, so a candidate's map alone proves little."""
    sums = reference[:, search.genes].to_df().groupby(types_of(reference)).sum()
    levels, fit = sums.div(sums.sum(axis=1), axis=0), search.found.search
    is_marker = (levels.loc[kind] > MARKER_FOLD * levels.drop(kind).max() + 1e-5).to_numpy()
    return shares_of(fit.free) @ is_marker > RICH_FOLD * fit.bulk @ is_marker


def may_be_lacked(search: Search, parts: pd.DataFrame, poor_guides: tuple[str, ...]) -> np.ndarray:
    fit = search.found.search
    profiles = shares_of(fit.free)
    mimics, taken = Profiles(profiles, np.ones((len(profiles), 1))).mimics(shares_of(fit.known * fit.platform))
    top = search.genes.str.upper().to_numpy()[np.argsort(np.sqrt(mimics) - np.sqrt(profiles), axis=1)[:, :6]]
    guided = np.maximum(taken @ search.types.isin(poor_guides), parts.to_numpy() @ parts.columns.isin(poor_guides))
    return np.isin(top, list(LACKED_MARKERS)).any(axis=1) | (guided > STATE_UP_TO)


def are_copies(signal: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """A cell that lies in many spots does make a population that the reference lacks. No real tissue has those."""
    return (zscore(signal).T @ zscore(chosen[:, chosen.std(axis=0) > 0]) / len(chosen)).max(axis=1) > COPIES_FROM

"""Fit the score that tells a missing type from a state, and print the constants of model/tuned/evidence.py.

Each tissue of `score_tissues` is searched with its whole reference, and without two of its types in turn.
"""

import argparse
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from unittest.mock import patch

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import nnls
from scipy.stats import zscore
from sklearn.linear_model import LogisticRegression

from benchmarks.harness import CORES
from benchmarks.score_tissues import LAYOUTS, REAL, SOURCES, tissue_of
from benchmarks.unknown import CANCER
from spotatlas.core.threads import limited_threads
from spotatlas.engine.direct.cpu import CpuSpots
from spotatlas.model.tuned import learning
from spotatlas.model.tuned.candidates import ANTIBODY
from spotatlas.model.tuned.genes import RIBOSOMAL
from spotatlas.model.tuned.likelihood import shares_of
from spotatlas.model.tuned.unknown import Populations, find_populations

PARTS = 12  # of each real tissue
MEASURES = ["gain", "marker distance", "in markers", "own genes"]
TERMS = [*MEASURES, *(f"{name} over peers" for name in MEASURES), "misfit"]
FALSE_RATES = {"likely": 0.1, "sure": 0.025}  # the shares of whole references that get such a population
MISSING_FROM, STATE_UP_TO = 0.6, 0.3  # the part of a candidate that belongs to the type that was left out
COPIES_FROM = 0.75  # the correlation of a candidate's map with one cell's


def searched(counts: sparse.csr_matrix, reference: ad.AnnData, *, has_cells: bool) -> Populations:
    reference = reference[reference.obs.groupby("cell_type", observed=True).cumcount().to_numpy() < 240]
    cells, cell_type = sparse.csr_matrix(reference.X, dtype=np.float32), pd.factorize(reference.obs["cell_type"])[0]
    means = np.array([cells[cell_type == each].mean(axis=0).A1 for each in np.unique(cell_type)]) + 1e-6
    is_ribosomal, is_antibody = (reference.var_names.str.fullmatch(each, case=False) for each in (RIBOSOMAL, ANTIBODY))
    sample = learning.Sample(counts, means, cells if has_cells else None, cell_type, ~is_ribosomal, is_antibody, 8, 0)
    found: list[Populations] = []
    with (
        patch.object(learning, "find_populations", lambda *given: found.append(find_populations(*given)) or found[0]),
        patch.object(learning, "_NEARLY_EMPTY", 0),  # so that the spots stay those of the truth
    ):
        learning.fit_components(sample, CpuSpots)
    return found[0]


def cases(source: str, number: int) -> Iterator[pd.DataFrame]:
    """A row for each candidate. What part of it is the type that was left out follows from the spots' true cells."""
    tissue = tissue_of(source, number)
    tissue.counts.eliminate_zeros()
    is_kept = (tissue.counts.getnnz(axis=1) >= 5) & tissue.true.any(axis=1).to_numpy()
    true, types = tissue.true[is_kept].div(tissue.true.sum(axis=1)[is_kept], axis=0), tissue.reference.obs["cell_type"]
    common = true.columns[(true.mean() >= 0.05) & true.columns.isin(types) & (true.shape[1] > 2)]
    order = sorted(np.random.default_rng(number).permutation(common), key=lambda kind: true[kind].mean() < 0.4)
    for without in ("", *order[:2]):
        found = searched(tissue.counts[is_kept], tissue.reference[types != without], has_cells=tissue.has_cells)
        fit, evidence = found.search, found.evidence
        signal = fit.signal * fit.likelihood().profiles.sum(axis=1)
        maps = shares_of(signal).T[len(fit.known) :]
        fits = np.array([nnls(true, each)[0] for each in maps])
        parts = pd.DataFrame(shares_of(fits * true.mean().to_numpy()), columns=true.columns)
        table = pd.DataFrame(evidence.terms(), columns=TERMS)
        yield table.assign(
            tissue=source.split("/")[0].removesuffix("_same_platform"),
            case=f"{source} {number} {without}",
            is_whole=not without,
            is_section=source in REAL,
            missing=parts.get(without, 0),
            is_copy=tissue.chosen is not None and are_copies(signal[:, len(fit.known) :], tissue.chosen[is_kept]),
            # The real Visium's tumour is another patient's, so it is neither known nor missing.
            is_clear=evidence.is_real
            & ((source not in REAL or without == CANCER) | (parts.get(CANCER, 0) < STATE_UP_TO)),
        )


def are_copies(signal: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """A cell that lies in many spots does make a population that the reference lacks. No real tissue has those."""
    return (zscore(signal).T @ zscore(chosen[:, chosen.std(axis=0) > 0]) / len(chosen)).max(axis=1) > COPIES_FROM


def candidates(task: tuple[str, int]) -> pd.DataFrame:
    with limited_threads(1):
        return pd.concat(cases(*task))


def fitted(table: pd.DataFrame) -> tuple[np.ndarray, pd.Series]:
    """The weights and the two limits. A missing type counts once, however many candidates it takes."""
    clear = table[table["is_clear"] & ~table["missing"].between(STATE_UP_TO, MISSING_FROM)]
    is_missing = clear["missing"] > MISSING_FROM
    of_states = np.where(clear["is_whole"], 1, 0.3) * np.where(clear["is_copy"], 0.3, 1)
    weights = (1 / is_missing.groupby(clear["case"]).transform("sum")).where(is_missing, of_states)
    regression = LogisticRegression(C=10, solver="newton-cholesky")
    slopes = regression.fit(clear[TERMS], is_missing, weights * np.where(clear["is_section"], 2, 1)).coef_[0].round(2)
    whole = table[table["is_whole"]]
    false = best_scores(whole, slopes, ~whole["is_copy"])
    return slopes, pd.Series({tier: false.quantile(1 - rate) for tier, rate in FALSE_RATES.items()})


def best_scores(table: pd.DataFrame, weights: np.ndarray, is_counted: pd.Series | bool = True) -> pd.Series:
    return (table[TERMS] @ weights).where(table["is_clear"] & is_counted, -99).groupby(table["case"]).max()


def held_out(table: pd.DataFrame, tissue: str) -> pd.DataFrame:
    """What is found in each case of a tissue, with the constants that the other tissues give."""
    own, (weights, limits) = table[table["tissue"] == tissue], fitted(table[table["tissue"] != tissue])
    scores = best_scores(own, weights, own["is_whole"] | (own["missing"] > MISSING_FROM))
    kinds = own.groupby("case")[["is_whole", "is_section"]].first()
    return kinds.assign(cases=1, **{tier: scores > limit for tier, limit in limits.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sums", type=int, default=2 * len(LAYOUTS), help="from each source of cells")
    tasks = [*product(REAL, range(PARTS)), *product(SOURCES, range(parser.parse_args().sums))]
    with ProcessPoolExecutor(CORES) as pool:
        table = pd.concat(pool.map(candidates, tasks), ignore_index=True)
    weights, limits = fitted(table)
    print(f"WEIGHTS of {', '.join(TERMS)}: {weights.tolist()}\nLIKELY_SCORE, SURE_SCORE: {limits.round(2).tolist()}")
    print(f"USUAL_MEASURES: {table.loc[table['is_whole'] & table['is_clear'], MEASURES].median().round(2).tolist()}")
    found = pd.concat(held_out(table, tissue) for tissue in table["tissue"].unique())
    print(f"Each tissue with the constants of the others:\n{found.groupby(['is_whole', 'is_section']).sum()}")


if __name__ == "__main__":
    main()

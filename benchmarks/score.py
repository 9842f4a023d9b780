"""Fit the score that tells a missing type from a state, and print the constants of model/tuned/evidence.py.

The tissues are sums of real cells. Each is searched with its whole reference, and without three of its types in turn.
"""

import argparse
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import NamedTuple
from unittest.mock import patch

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import nnls
from sklearn.linear_model import LogisticRegression

from benchmarks import truth
from benchmarks.harness import CORES
from benchmarks.measures import DATA
from benchmarks.unknown import CELLS_OF
from spotatlas.core.threads import limited_threads
from spotatlas.engine.direct.cpu import CpuSpots
from spotatlas.model.tuned import learning
from spotatlas.model.tuned.candidates import ANTIBODY
from spotatlas.model.tuned.genes import RIBOSOMAL
from spotatlas.model.tuned.likelihood import shares_of
from spotatlas.model.tuned.unknown import Populations, find_populations

TWO_STUDIES = "pbmc_two_studies/cells"
SOURCES = (*(f"{name}/reference" for name in (*CELLS_OF, "merfish_hypothalamus", "seqfish_embryo")), TWO_STUDIES)
TERMS = ["lack", "excess", "own genes", "in markers", "share", "types"]
RAW = [f"raw {name}" for name in TERMS[:4]]
FIRST_SEED = 100  # `benchmarks.unknown` tests on lower ones
FALSE_RATES = {"likely": 0.1, "sure": 0.025}  # the shares of whole references that get such a population
MISSING_FROM, STATE_UP_TO = 0.6, 0.3  # the part of a candidate that belongs to the type that was left out


class Layout(NamedTuple):
    n_spots: int
    cells_per_spot: float = 8
    depth: float = 1
    dominant: float = 0
    n_types: int | None = None  # the commonest
    has_cells: bool = True  # or only signatures


LAYOUTS = (
    Layout(100),
    Layout(200),
    Layout(400),
    Layout(800),
    Layout(600, 4),
    Layout(600, 20),
    Layout(1200, depth=0.5),
    Layout(3000, 1.3, 0.25),
    Layout(400, n_types=2),
    Layout(400, n_types=3),
    Layout(400, n_types=4),
    Layout(600, dominant=0.5),
    Layout(600, has_cells=False),
    Layout(600, dominant=0.5, has_cells=False),
)


def cells_and_reference(source: str, rng: np.random.Generator) -> tuple[ad.AnnData, ad.AnnData]:
    cells = ad.read_h5ad(DATA / f"{source}.h5ad")
    if source != TWO_STUDIES:
        return truth.halves(cells[rng.permutation(len(cells))])
    reference = ad.read_h5ad(DATA / "pbmc_two_studies/reference.h5ad")
    genes = cells.var_names.intersection(reference.var_names)
    return cells[cells.obs["cell_type"].isin(reference.obs["cell_type"]), genes], reference[:, genes]


def searched(counts: sparse.csr_matrix, reference: ad.AnnData, layout: Layout) -> Populations:
    reference = reference[reference.obs.groupby("cell_type", observed=True).cumcount().to_numpy() < 240]
    cells, cell_type = sparse.csr_matrix(reference.X, dtype=np.float32), pd.factorize(reference.obs["cell_type"])[0]
    means = np.array([cells[cell_type == each].mean(axis=0).A1 for each in np.unique(cell_type)]) + 1e-6
    is_ribosomal, is_antibody = (reference.var_names.str.fullmatch(each, case=False) for each in (RIBOSOMAL, ANTIBODY))
    sample = learning.Sample(
        counts,
        means,
        cells if layout.has_cells else None,
        cell_type,
        ~is_ribosomal,
        is_antibody,
        layout.cells_per_spot,
        0,
    )
    found: list[Populations] = []
    with (
        patch.object(learning, "find_populations", lambda *given: found.append(find_populations(*given)) or found[0]),
        patch.object(learning, "_NEARLY_EMPTY", 0),  # so that the spots stay those of the truth
    ):
        learning.fit_components(sample, CpuSpots)
    return found[0]


def cases(source: str, number: int) -> Iterator[pd.DataFrame]:
    """A row for each candidate. What part of it is the type that was left out follows from the spots' true cells."""
    layout, rng = LAYOUTS[number % len(LAYOUTS)], np.random.default_rng(FIRST_SEED + number)
    cells, reference = cells_and_reference(source, rng)
    if layout.n_types:
        types = cells.obs["cell_type"].value_counts().index[: layout.n_types]
        cells, reference = (each[each.obs["cell_type"].isin(types)] for each in (cells, reference))
    counts, true = truth.sums_of(cells, rng, *layout[:4])
    counts.eliminate_zeros()
    has_counts = counts.getnnz(axis=1) >= 5
    counts, true = counts[has_counts], true[has_counts].div(true.sum(axis=1)[has_counts], axis=0)
    for without in ("", *rng.permutation(true.columns[(true.mean() >= 0.05) & (true.shape[1] > 2)])[:3]):
        found = searched(counts, reference[reference.obs["cell_type"] != without], layout)
        fit, evidence = found.search, found.evidence
        maps = shares_of(fit.signal * fit.likelihood().profiles.sum(axis=1)).T[len(fit.known) :]
        missing = shares_of(np.array([nnls(true, each)[0] * true.mean() for each in maps])) @ (true.columns == without)
        table = pd.DataFrame(np.hstack([evidence.terms(), evidence.differences]), columns=TERMS + RAW)
        yield table.assign(
            tissue=source.split("/")[0],
            case=f"{source} {number} {without}",
            is_whole=not without,
            missing=missing,
            is_real=evidence.is_real,
        )


def candidates(task: tuple[str, int]) -> pd.DataFrame:
    with limited_threads(1):
        return pd.concat(cases(*task))


def fitted(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The weights and the two thresholds. A missing type counts once, however many candidates it takes."""
    clear = table[table["is_real"] & ~table["missing"].between(STATE_UP_TO, MISSING_FROM)]
    is_missing = clear["missing"] > MISSING_FROM
    weights = (1 / is_missing.groupby(clear["case"]).transform("sum")).where(is_missing, 0.3 + 0.7 * clear["is_whole"])
    slopes = LogisticRegression(C=10, max_iter=500).fit(clear[TERMS], is_missing, weights).coef_[0]
    scores = best_scores(table[table["is_whole"]], slopes)
    return slopes, np.array([scores[tier].quantile(1 - rate) for tier, rate in FALSE_RATES.items()])


def best_scores(table: pd.DataFrame, weights: np.ndarray) -> pd.DataFrame:
    """For each case, the highest among the candidates that could be likely, and among those that could be sure."""
    scores = (table[TERMS] @ weights).where(table["is_real"], -99)
    return pd.DataFrame({"likely": scores, "sure": scores.where(table["lack"] > 0, -99)}).groupby(table["case"]).max()


def held_out(table: pd.DataFrame, tissue: str) -> pd.Series:
    """What is found in a tissue with the constants that the others give."""
    own, (weights, thresholds) = table[table["tissue"] == tissue], fitted(table[table["tissue"] != tissue])
    whole, lacking = own[own["is_whole"]], own[~own["is_whole"]]
    false = (best_scores(whole, weights) > thresholds).sum()
    found = (best_scores(lacking[lacking["missing"] > MISSING_FROM], weights) > thresholds).sum()
    sizes = pd.Series({"whole references": whole["case"].nunique(), "types left out": lacking["case"].nunique()})
    return pd.concat([sizes, false.add_prefix("false, "), found.add_prefix("found, ")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tissues", type=int, default=2 * len(LAYOUTS), help="from each source of cells")
    with ProcessPoolExecutor(CORES) as pool:
        tasks = product(SOURCES, range(parser.parse_args().tissues))
        table = pd.concat(pool.map(candidates, tasks), ignore_index=True)
    weights, thresholds = fitted(table)
    print(f"WEIGHTS of {', '.join(TERMS)}: {weights.round(2)}. LIKELY_SCORE, SURE_SCORE: {thresholds.round(2)}")
    print(f"USUAL_DIFFERENCES: {table.loc[table['is_whole'] & table['is_real'], RAW].median().round(2).tolist()}")
    rates = pd.DataFrame({tissue: held_out(table, tissue) for tissue in table["tissue"].unique()}).T
    rates.loc["all"] = rates.sum()
    print(f"Each tissue, with the constants of the others:\n{rates.to_string()}")


if __name__ == "__main__":
    main()

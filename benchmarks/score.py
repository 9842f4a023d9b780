"""Fit the score that tells a missing type from a state, and print the constants of model/tuned/evidence.py.

Each tissue of `score_tissues` is searched with its whole reference, and without some of its types in turn.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from benchmarks.harness import CORES
from benchmarks.score_cases import MEASURES, TERMS, cases
from benchmarks.score_tissues import LAYOUTS, PANELS, SECTIONS, SOURCES
from spotatlas.core.threads import limited_threads

PARTS = 12  # of each real tissue
FALSE_RATES = {"likely": 0.1, "sure": 0.025}  # the shares of whole references that get such a population


def candidates(task: tuple[str, int]) -> pd.DataFrame:
    with limited_threads(1):
        return pd.concat(cases(*task))


def fitted(table: pd.DataFrame) -> tuple[np.ndarray, pd.Series]:
    """The weights and the two limits. A missing type counts once, however many candidates it takes."""
    clear = table[table["is_missing"] | table["is_state"]]
    is_missing = clear["is_missing"]
    of_states = np.where(clear["is_whole"], 1, 0.3) * np.where(clear["is_copy"], 0.3, 1)
    weights = (1 / is_missing.groupby(clear["case"]).transform("sum")).where(is_missing, of_states)
    weights, spreads = weights * np.where(clear["kind"] == "sums", 1, 2), clear[TERMS].std().to_numpy()
    regression = LogisticRegression(C=0.05, solver="newton-cholesky")  # held back, as the real tissues are few
    slopes = (regression.fit(clear[TERMS] / spreads, is_missing, weights).coef_[0] / spreads).round(2)
    whole = table[table["is_whole"]]
    false = best_scores(whole, slopes, whole["is_state"] & ~whole["is_copy"])
    return slopes, pd.Series({tier: false.quantile(1 - rate) for tier, rate in FALSE_RATES.items()})


def best_scores(table: pd.DataFrame, weights: np.ndarray, is_counted: pd.Series) -> pd.Series:
    return (table[TERMS] @ weights).where(is_counted, -99).groupby(table["case"]).max()


def held_out(table: pd.DataFrame, tissue: str) -> pd.DataFrame:
    """What is found in each case of a tissue, with the constants that the other tissues give."""
    own, (weights, limits) = table[table["tissue"] == tissue], fitted(table[table["tissue"] != tissue])
    scores = best_scores(own, weights, own["is_state"].where(own["is_whole"], own["is_missing"]))
    kinds = own.groupby("case")[["kind", "is_whole"]].first()
    of_any = best_scores(own, weights, own["is_real"])  # also those that may be cells which the whole reference lacks
    found = {tier: scores > limit for tier, limit in limits.items()}
    return kinds.assign(cases=1, **found, **{f"any {tier}": of_any > limit for tier, limit in limits.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sums", type=int, default=2 * len(LAYOUTS), help="from each source of cells")
    tasks = [*product((*SECTIONS, *PANELS), range(PARTS)), *product(SOURCES, range(parser.parse_args().sums))]
    with ProcessPoolExecutor(CORES) as pool:
        table = pd.concat(pool.map(candidates, tasks), ignore_index=True)
    weights, limits = fitted(table)
    print(f"WEIGHTS: {weights.reshape(2, -1).tolist()}\nLIKELY_SCORE, SURE_SCORE: {limits.round(2).tolist()}")
    print(f"USUAL_MEASURES: {table.loc[table['is_whole'] & table['is_state'], MEASURES].median().round(2).tolist()}")
    found = pd.concat(held_out(table, tissue) for tissue in table["tissue"].unique())
    print(f"Each tissue with the constants of the others:\n{found.groupby(['kind', 'is_whole']).sum()}")


if __name__ == "__main__":
    main()

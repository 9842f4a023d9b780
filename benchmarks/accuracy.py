"""Accuracy and error bars on every data set with truth, beside RCTD and FlashDeconv. Their tables are kept."""

import argparse
import logging
import subprocess
from pathlib import Path
from typing import Any

import anndata as ad
import pandas as pd

from benchmarks import runs, truth
from benchmarks.harness import WORK
from spotatlas.config import parse_settings
from spotatlas.runtime.in_process import InProcessRun

FOLDER = WORK / "accuracy"
SETS = (*truth.PUBLIC, *truth.MADE, "pancreas_pseudo_spots")
VISIUM = ("visium_breast_xenium", "shallow_visium", "lymph_node", "visium_fetal_colon", "breast_36_sections")


def run_of(data: Path, results: Path, *, seed: int = 0, without: tuple[str, ...] = (), **mapping: Any) -> InProcessRun:
    """Fitted and merged. `without` has types to leave out of the reference."""
    if "cells_per_spot" not in mapping:
        mapping["cells_per_spot"] = round(truth.read_truth(data).sum(axis=1).mean())
    reference = {"path": str(data / "reference.h5ad"), "exclude_types": list(without)}
    if not (data / "reference.h5ad").exists():
        reference = {"signatures": str(data / "signatures.csv")}
    config = {"samples": str(data / "spatial.h5ad"), "reference": reference, "mapping": mapping, "seed": seed}
    run = InProcessRun(parse_settings(config), results)
    run.up_to_merge(runs.CPU)
    return run


def fit(data: Path, results: Path, **options: Any) -> ad.AnnData:
    return ad.read_h5ad(run_of(data, results, **options).results / "atlas.h5ad")


def ours(data: Path, priors: str, seeds: int) -> pd.Series:
    """The mean over the seeds, and the worst one's error."""
    atlases = (fit(data, FOLDER / "results" / data.name, priors=priors, seed=seed) for seed in range(seeds))
    cells = truth.read_truth(data)
    scores = pd.DataFrame(truth.score_atlas(atlas, cells.loc[atlas.obs["barcode"]]) for atlas in atlases)
    return pd.concat([scores.mean(), pd.Series({"worst RMSE": scores["RMSE"].max()})])


def peers(data: Path) -> pd.Series:
    """FlashDeconv's is the better of its two."""
    errors: dict[str, float] = {}
    for file in FOLDER.glob(f"{data.name}-*.h5ad"):
        method = file.stem.removeprefix(f"{data.name}-").removesuffix("_smoothed")
        error = truth.rmse(ad.read_h5ad(file).to_df(), truth.read_truth(data))
        errors[method] = min(error, errors.get(method, error))
    return pd.Series(errors, dtype=float)


def moved_by_the_guess(data: Path) -> float:
    """The share of the cells that change type between 5 and 30 cells a spot."""
    few, many = (
        fit(data, FOLDER / "results" / data.name, cells_per_spot=cells).obsm["proportions"] for cells in (5, 30)
    )
    return (few - many).abs().sum(axis=1).mean() / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", help="of an environment with rctd-py and flashdeconv")
    parser.add_argument("--sets", nargs="*", default=SETS)
    parser.add_argument("--visium", nargs="*", default=VISIUM, help="sets on which to vary cells_per_spot")
    parser.add_argument("--priors", choices=("tuned", "cell2location"), default="tuned")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    sets = {name: truth.data_set(name, FOLDER) for name in options.sets}
    if options.peers:
        subprocess.run([options.peers, Path(__file__).with_name("peers.py"), FOLDER, *sets.values()], check=True)
    rows = {}
    for name, data in sets.items():
        own, others = ours(data, options.priors, options.seeds), peers(data)
        rows[name] = pd.concat([others, pd.Series({"over the better": own["RMSE"] / others.min()}), own])
    table = pd.DataFrame(rows)
    print(table.assign(mean=table.mean(axis=1)).T.to_string(na_rep="", float_format="{:.3f}".format))
    for name in options.visium:
        print(f"{name}: cells_per_spot 5 against 30 moves {moved_by_the_guess(truth.data_set(name, FOLDER)):.1%}")


if __name__ == "__main__":
    main()

"""Timing on simulated data, of ourselves and of other methods."""

from pathlib import Path
from typing import Any

import anndata as ad
import pandas as pd

from benchmarks.datasets import hard_sections, read_truth
from benchmarks.harness import WORK, Project, Usage, measure
from benchmarks.measures import correlation, proportions


def warm_up(**mapping: str) -> None:
    """The first run after an install compiles the kernels, which no later one does."""
    Project("warm", hard_sections(1) | {"mapping": {"cells_per_spot": 8, "max_steps": 3, **mapping}}).run("all")


def described(usage: Usage, found: pd.DataFrame, data: dict[str, Any]) -> str:
    truth = read_truth(data).loc[found.index]
    r = correlation(proportions(found[truth.columns]), proportions(truth))
    return f"{usage.seconds:.1f} s, {usage.gb:.2f} GB, r with the true proportions {r:.4f}"


def time_peer(python: str, method: str, data: dict[str, Any]) -> str:
    """A whole process, from the .h5ad file to a saved table, after a small run in which it compiles its own kernels."""
    command = [python, Path(__file__).with_name("peers.py"), "--methods", method, "--", WORK / "peers"]
    for folder in (Path(each["samples"]).parent for each in (hard_sections(1, 200), data)):
        (answer := WORK / f"peers/{folder.name}-{method}.h5ad").unlink(missing_ok=True)
        usage = measure([*command, folder])
    return described(usage, ad.read_h5ad(answer).to_df(), data)

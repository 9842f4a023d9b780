"""Fit a small sample several ways, and measure how far the answers are apart."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from spotatlas.config import Pilot
from spotatlas.engine.fit import Fit
from spotatlas.engine.interface import Problem
from spotatlas.fitting.planned import PlannedAtlas
from spotatlas.plan.chunks import assign_chunks

LOOSE, TIGHT = 20, 200  # the two values of detection_alpha that cell2location's authors advise trying
_LEAST_SPOTS_PER_SECTION = 50  # with fewer, a section's own parameters are mostly prior
_POINTS_SHOWN = 1500


def sample_spots(spots: pd.DataFrame, *, size: int, seed: int) -> pd.DataFrame:
    sections = np.asarray(spots["section"].unique())
    chosen = np.random.default_rng(seed).permutation(sections)[: size // _LEAST_SPOTS_PER_SECTION]
    spots = spots[spots["section"].isin(chosen)]
    return spots[assign_chunks(spots[["section"]], n_chunks=-(-len(spots) // size), seed=seed) == 0]


def run_pilot(planned: PlannedAtlas, pilot: Pilot, fit: Callable[[Problem, str], Fit]) -> dict[str, Any]:
    """`fit(problem, engine)` trains. The result is what pilot.json holds."""
    by_assay = planned.selection.spots.groupby("assay")
    return {"assays": [_pilot_assay(planned, pilot, name, spots, fit) for name, spots in by_assay]}


def _pilot_assay(
    planned: PlannedAtlas, pilot: Pilot, assay: str, spots: pd.DataFrame, fit: Callable[[Problem, str], Fit]
) -> dict[str, Any]:
    seed = planned.plan.seed
    sample = sample_spots(spots, size=pilot.spots, seed=seed)
    # cell2location's loop can take neither counted nuclei nor frozen genes, and the trials must differ in one thing.
    problem = replace(planned.problem(sample), frozen={}, nuclei=None, nuclei_error=None)

    def abundance(alpha: float, seed: int, engine: str = "fused") -> np.ndarray:
        alphas = np.full_like(problem.detection_alpha, alpha)
        return fit(replace(problem, detection_alpha=alphas, seed=seed), engine).sites["w_sf"].mean()

    loose, tight = ([abundance(alpha, each) for each in (seed, seed + 1)] for alpha in (LOOSE, TIGHT))
    choices = {
        "prior": _compare(list(zip(loose, tight, strict=True))),
        "seed": _compare([(loose[0], loose[1]), (tight[0], tight[1])]),
    }
    if pilot.stock:
        choices["engine"] = _compare([(loose[0], abundance(LOOSE, seed, "cell2location"))])
    totals = spots.groupby("section", observed=True)["total"]
    return {
        "assay": assay,
        "n_spots": len(sample),
        "n_sections": sample["section"].nunique(),
        "choices": choices,
        "total_counts": [
            {"section": name, **dict(zip(("q05", "q50", "q95"), np.quantile(own, [0.05, 0.5, 0.95]), strict=True))}
            for name, own in totals
        ],
    }


def _compare(pairs: list[tuple[np.ndarray, np.ndarray]]) -> dict[str, Any]:
    """Means over the pairs. Each fit is first put on one scale, as the atlas's `cells` are."""
    cells = [[w.astype(float) / w.sum(axis=1).mean() for w in pair] for pair in pairs]
    shares = [[w / w.sum(axis=1, keepdims=True) for w in pair] for pair in cells]
    shown = np.random.default_rng(0).permutation(cells[0][0].size)[:_POINTS_SHOWN]
    return {
        "cells_moved": np.mean([np.abs(a - b).sum(axis=1).mean() / 2 for a, b in cells]),
        "cells_r": np.mean([np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in cells]),
        "proportions_r": np.mean([np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in shares]),
        "points": np.column_stack([w.ravel()[shown] for w in cells[0]]).round(4).tolist(),
    }

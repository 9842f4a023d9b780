"""Fit a small sample several ways, and measure how far the answers are apart."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.config import Pilot
from spotatlas.engine.direct.fit import fit_proportions, working_on
from spotatlas.engine.interface import Hardware, Problem
from spotatlas.fitting.background import needs_large_background
from spotatlas.fitting.checkpoints import train
from spotatlas.fitting.planned import PlannedAtlas
from spotatlas.fitting.tuned import sample_of
from spotatlas.plan.chunks import assign_chunks

Choices = dict[str, dict[str, Any]]

LOOSE, TIGHT = 20, 200  # the two values of detection_alpha that cell2location's authors advise trying
_CELLS_OFF_BY = 2  # a factor by which a guess of cells_per_spot may well be wrong
_LEAST_SPOTS_PER_SECTION = 50  # with fewer, a section's own parameters are mostly prior
_POINTS_SHOWN = 1500


def sample_spots(spots: pd.DataFrame, *, size: int, seed: int) -> pd.DataFrame:
    sections = np.asarray(spots["section"].unique())
    chosen = np.random.default_rng(seed).permutation(sections)[: size // _LEAST_SPOTS_PER_SECTION]
    spots = spots[spots["section"].isin(chosen)]
    return spots[assign_chunks(spots[["section"]], n_chunks=-(-len(spots) // size), seed=seed) == 0]


@dataclass(frozen=True)
class Trials:
    planned: PlannedAtlas
    pilot: Pilot
    held_out: list[Path]
    hardware: Hardware
    checkpoints: Path

    def run(self) -> dict[str, Any]:
        """What pilot.json holds."""
        return {"assays": [self._of_assay(*each) for each in self.planned.selection.spots.groupby("assay")]}

    def _of_assay(self, assay: str, spots: pd.DataFrame) -> dict[str, Any]:
        sample = sample_spots(spots, size=self.pilot.spots, seed=self.planned.plan.seed)
        # cell2location's loop can take neither counted nuclei nor frozen genes, and trials must differ in one thing.
        problem = replace(self.planned.problem(sample), frozen={}, nuclei=None, nuclei_error=None)
        if self.planned.plan.is_tuned:
            problem = replace(problem, large_background=needs_large_background(problem.sections, problem.signatures))
            choices = self._tuned_choices(problem, sample)
        else:
            choices = self._cell2location_choices(problem)
        if self.pilot.stock:
            both = self._abundance(problem), self._abundance(problem, "cell2location")
            choices["engine"] = _compare("The engine", "fused", "cell2location", both)
        totals = spots.groupby("section", observed=True)["total"]
        return {
            "assay": assay,
            "priors": self.planned.plan.assay(assay).priors,
            "n_spots": len(sample),
            "n_sections": sample["section"].nunique(),
            "choices": choices,
            "total_counts": [
                {"section": name, **dict(zip(("q05", "q50", "q95"), np.quantile(own, [0.05, 0.5, 0.95]), strict=True))}
                for name, own in totals
            ],
        }

    def _tuned_choices(self, problem: Problem, spots: pd.DataFrame) -> Choices:
        """They compare proportions, since these priors take a section's number of cells from the user."""
        other = self._abundance(problem)  # first, so that Triton's trial is over before this process opens the card
        counts = sparse.vstack([block for section in problem.sections for block in section.blocks()], "csr")
        sample = replace(sample_of(self.planned, spots, self.held_out), counts=counts)
        few, many = _guesses(problem)
        is_first = np.random.default_rng(sample.seed).permutation(len(sample.is_usable)) % 2 == 0
        with working_on(self.hardware) as devices:

            def shares(**changes: Any) -> np.ndarray:
                return fit_proportions(replace(sample, **changes), devices)

            usual, reseeded = shares(), shares(seed=sample.seed + 1)
            by_cells = shares(cells_per_spot=few), shares(cells_per_spot=many)
            halves = shares(is_usable=sample.is_usable & is_first), shares(is_usable=sample.is_usable & ~is_first)
        return {
            "prior": _compare("The cells per spot", f"cells_per_spot {few:g}", f"cells_per_spot {many:g}", by_cells),
            "genes": _compare("The choice of genes", "one half of the genes", "the other half", halves),
            "model": _compare("The model", "tuned", "cell2location", (usual, other / other.sum(axis=1, keepdims=True))),
            "seed": _compare("The seed", "one seed", "another seed", (usual, reseeded)),
        }

    def _cell2location_choices(self, problem: Problem) -> Choices:
        def with_alpha(alpha: float, seed: int) -> np.ndarray:
            alphas = np.full_like(problem.detection_alpha, alpha)
            return self._abundance(replace(problem, detection_alpha=alphas, seed=seed))

        def with_cells(cells: float) -> np.ndarray:
            detection = problem.detection_mean * problem.cells_per_spot / cells
            return self._abundance(replace(problem, cells_per_spot=cells, detection_mean=detection))

        loose, tight = ([with_alpha(alpha, problem.seed + each) for each in (0, 1)] for alpha in (LOOSE, TIGHT))
        (few, many), alphas = _guesses(problem), (f"detection_alpha {LOOSE}", f"detection_alpha {TIGHT}")
        by_cells = with_cells(few), with_cells(many)
        return {
            "prior": _compare("The detection prior", *alphas, *zip(loose, tight, strict=True)),
            "cells": _compare("The cells per spot", f"cells_per_spot {few:g}", f"cells_per_spot {many:g}", by_cells),
            "seed": _compare("The seed", "one seed", "another seed", loose, tight),
        }

    def _abundance(self, problem: Problem, engine: str = "fused") -> np.ndarray:
        """With cell2location's priors."""
        return train(problem, engine, self.hardware, self.checkpoints).sites["w_sf"].mean()


def _guesses(problem: Problem) -> tuple[float, float]:
    return problem.cells_per_spot / _CELLS_OFF_BY, problem.cells_per_spot * _CELLS_OFF_BY


def _compare(title: str, across: str, up: str, *pairs: Sequence[np.ndarray]) -> dict[str, Any]:
    """Means over the pairs. Each fit is first put on one scale, as the atlas's `cells` are."""
    cells = [[w.astype(float) / w.sum(axis=1).mean() for w in pair] for pair in pairs]
    shares = [[w / w.sum(axis=1, keepdims=True) for w in pair] for pair in cells]
    shown = np.random.default_rng(0).permutation(cells[0][0].size)[:_POINTS_SHOWN]
    return {
        "labels": [title, across, up],
        "cells_moved": np.mean([np.abs(a - b).sum(axis=1).mean() / 2 for a, b in cells]),
        "cells_r": np.mean([np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in cells]),
        "proportions_r": np.mean([np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in shares]),
        "points": np.column_stack([w.ravel()[shown] for w in cells[0]]).round(4).tolist(),
    }

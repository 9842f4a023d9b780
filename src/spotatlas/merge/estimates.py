"""One row for each spot, whichever model fitted it."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from spotatlas.atlas.format import INTERVAL_KEYS, SUMMARIES, FittedModel, HowTrained, abundance_key
from spotatlas.atlas.reader import AtlasFile
from spotatlas.engine.fit import TrainingRecord
from spotatlas.fitting.planned import PlannedAtlas
from spotatlas.plan.schema import Assay


@dataclass
class Estimates:
    """Rows follow `selection.spots`."""

    abundance: dict[str, np.ndarray]  # by summary
    proportions: np.ndarray
    bounds: np.ndarray  # the lower and the upper
    cells: np.ndarray
    detection: np.ndarray
    unknown: np.ndarray  # spots x unknown populations: their shares of the RNA
    is_old: np.ndarray  # taken from the extended atlas
    models: list[FittedModel] = field(default_factory=list)
    self_tests: dict[str, pd.DataFrame] = field(default_factory=dict)  # by assay

    @classmethod
    def begin(cls, planned: PlannedAtlas) -> Self:
        """With the spots of the extended atlas, and room for the others."""
        spots, old = planned.selection.spots, planned.extended
        shape = len(spots), planned.signatures.shape[1]
        made = cls(
            {summary: np.empty(shape, np.float32) for summary in SUMMARIES},
            np.empty(shape, np.float32),
            np.empty((2, *shape), np.float32),
            np.empty(shape, np.float32),
            np.empty(len(spots), np.float32),
            np.zeros((len(spots), len(old.unknown_types) if old else 0), np.float32),
            ~spots["chunk"].isin([chunk.name for chunk in planned.plan.chunks]).to_numpy(),
        )
        if old:
            made._take(old, _rows_in(old, spots[made.is_old]))
        return made

    def _take(self, old: AtlasFile, rows: np.ndarray) -> None:
        tables = {abundance_key(summary): values for summary, values in self.abundance.items()}
        tables |= {"proportions": self.proportions, "cells": self.cells, "unknown": self.unknown}
        tables |= dict(zip(INTERVAL_KEYS, self.bounds, strict=True))
        for key in tables.keys() & set(old.keys("obsm")):
            tables[key][self.is_old] = old.values(key)[rows]
        self.detection[self.is_old] = old.obs["detection"].to_numpy()[rows]
        self.models += old.models
        if old.self_test is not None:
            self.self_tests |= {str(assay): table for assay, table in old.self_test.groupby("assay", sort=False)}


def _rows_in(extended: AtlasFile, spots: pd.DataFrame) -> np.ndarray:
    before, now = (
        pd.MultiIndex.from_frame(table[["section", "barcode"]].astype(str)) for table in (extended.obs, spots)
    )
    return before.get_indexer(now)


def chunks_by_model(planned: PlannedAtlas, assay: Assay) -> list[list[str]]:
    """Chunks that share their parameters have one model between them."""
    chunks = [chunk.name for chunk in planned.plan.chunks if chunk.assay == assay.name]
    is_given = planned.plan.is_tuned and chunks and planned.earlier_model(assay.name)
    return [chunks] if assay.globals_from or is_given else [[chunk] for chunk in chunks]


def how_trained(planned: PlannedAtlas, assay: Assay, chunks: list[str], records: list[TrainingRecord]) -> HowTrained:
    """`records` ends with those of the chunks."""
    spots = planned.selection.spots
    was_counted = spots.loc[spots["chunk"].isin(chunks), "nuclei"].notna().any()
    return HowTrained(
        engine=records[-1].engine,
        seed=planned.plan.seed,
        priors=assay.priors,
        detection_alpha=[assay.section_alphas[name] for name in planned.selection.sections_in(chunks[0])],
        shares_globals=bool(assay.globals_from),
        is_extension=bool(planned.earlier_model(assay.name)),
        steps=max(each.steps for each in records),
        converged=records[-1].converged and all(each.converged for each in records),
        held_background=any(each.held_background for each in records),
        nuclei_error=planned.plan.nuclei_error if was_counted else None,
        versions=records[-1].versions,
    )

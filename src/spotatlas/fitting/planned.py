"""What every stage after the plan works from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from spotatlas.atlas.format import FittedModel
from spotatlas.atlas.reader import AtlasFile
from spotatlas.core.lognormal import LogNormal
from spotatlas.engine.fit import SECTION_SITES
from spotatlas.engine.interface import Problem, detection_mean
from spotatlas.fitting.background import needs_large_background
from spotatlas.fitting.pooling import pooled_sites
from spotatlas.inputs.tables.signature_table import read_signatures
from spotatlas.model.cell2location_background import has_large_background
from spotatlas.plan.schema import Plan
from spotatlas.plan.selection import Selection
from spotatlas.store.sections import SectionStore


@dataclass(frozen=True)
class PlannedAtlas:
    """It holds no settings: the plan has recorded those that decide a fit."""

    plan: Plan
    selection: Selection
    store: SectionStore
    signatures: pd.DataFrame
    extended: AtlasFile | None

    @classmethod
    def load(cls, plan: Path, selection: Path, sections: Path, signatures: Path) -> Self:
        made = Plan.load(plan)
        extended = AtlasFile(made.extends) if made.extends else None
        return cls(made, Selection.load(selection), SectionStore(sections), read_signatures(signatures), extended)

    def earlier_model(self, assay: str) -> FittedModel | None:
        """The one that this assay's new sections join."""
        return self.extended.model_of(assay) if self.extended else None

    def assay_signatures(self, assay: str) -> np.ndarray:
        return self.signatures.loc[self.selection.genes[assay]].to_numpy(np.float32)

    def priors(self, name: str) -> dict[str, float]:
        """The same for every chunk of an assay, and for every section that joins it later."""
        if earlier := self.earlier_model(name):
            return earlier.priors
        assay = self.plan.assay(name)
        cells = assay.cells_per_spot
        mean = detection_mean(self.assay_signatures(name), mean_counts=assay.mean_counts, cells_per_spot=cells)
        return {"cells_per_spot": cells, "detection_alpha": assay.detection_alpha, "detection_mean": mean}

    def large_background(self, assay: str) -> bool:
        """The same for every chunk of an assay, and for every section that joins it later."""
        if (self.plan.assay(assay).priors, self.plan.engine) != ("cell2location", "fused"):
            return False
        if earlier := self.earlier_model(assay):
            return has_large_background(earlier.sites)
        spots = self.selection.spots[self.selection.spots["assay"] == assay]
        return needs_large_background(self.selection.counts(self.store, spots).values(), self.assay_signatures(assay))

    def problem(self, spots: pd.DataFrame, shared: dict[str, LogNormal] | None = None) -> Problem:
        """For some rows of `selection.spots`, all of one assay. plan/fingerprints.py must cover all that it reads."""
        assay, counts = spots["assay"].iloc[0], self.selection.counts(self.store, spots)
        priors, counted = self.priors(assay), spots["nuclei"].notna().any()
        known = earlier.sites if (earlier := self.earlier_model(assay)) else {}
        return Problem(
            list(counts.values()),
            self.assay_signatures(assay),
            cells_per_spot=priors["cells_per_spot"],
            detection_mean=priors["detection_mean"],
            detection_alpha=np.array([self.plan.assay(assay).section_alphas[name] for name in counts], np.float32),
            seed=self.plan.seed,
            max_steps=self.plan.max_steps,
            frozen=shared or {name: site for name, site in known.items() if name not in SECTION_SITES},
            large_background=not shared and self.large_background(assay),
            nuclei=spots["nuclei"].to_numpy(np.float32) if counted else None,
            nuclei_error=self.plan.nuclei_error if counted else None,
        )

    def globals_problem(self, chunk: str) -> Problem:
        """Its spots count for the whole assay's, or the priors would weigh more than they do in a joint fit."""
        weight = self.selection.spot_weight(chunk, self.plan.assay(self.plan.chunk(chunk).assay).globals_chunks)
        return replace(self.problem(self.selection.fitted_in(chunk, with_seam=False)), spot_weight=weight)

    def shared_sites(self, assay: str, globals_files: Mapping[str, Path]) -> dict[str, LogNormal]:
        chunks = self.plan.assay(assay).globals_chunks
        return pooled_sites(self.selection, {chunk: globals_files[chunk] for chunk in chunks})

    def chunk_problem(self, chunk: str, globals_files: Mapping[str, Path]) -> Problem:
        """If the assay's chunks share their parameters, each starts its spots afresh with those held fixed."""
        spots, assay = self.selection.fitted_in(chunk), self.plan.assay(self.plan.chunk(chunk).assay)
        if not assay.globals_from:
            return self.problem(spots)
        rows = pd.Index(self.selection.sections_in(assay.globals_from)).get_indexer(self.selection.sections_in(chunk))
        sites = self.shared_sites(assay.name, globals_files).items()
        frozen = {name: site.rows(rows) if name in SECTION_SITES else site for name, site in sites}
        return self.problem(spots, frozen)


def by_chunk(files: list[Path]) -> dict[str, Path]:
    """A fit's file is named after its chunk."""
    return {file.stem: file for file in files}

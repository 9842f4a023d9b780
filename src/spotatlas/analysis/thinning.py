"""Estimates at equal depth.

Any estimate of a share depends on the depth: with fewer counts, rare types get more. So where the sides of a comparison
differ in depth, the deeper one's counts are thinned, and both are solved again in one and the same way. Whatever bias
that solver has, both sides then share it. The same is done without the genes that only one side has counts of.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from spotatlas.analysis.contrasts import Contrast
from spotatlas.analysis.limits import LARGE_DEPTH_RATIO
from spotatlas.analysis.linear_fits import adjusted, fit_effects
from spotatlas.analysis.spot_solvers import SpotSolver, solver_of
from spotatlas.atlas.reader import AtlasFile
from spotatlas.plan.selection import Selection
from spotatlas.store.sections import SectionStore


def equalising_fractions(contrast: Contrast, depth: pd.Series, least_ratio: float) -> pd.Series | None:
    """The fraction of its counts that each section must keep for the contrast to find no difference in depth.

    None if the depths differ by less than `least_ratio`. `depth` has the counts of each section's mean spot.
    """
    slope = fit_effects(contrast, contrast.samples(np.log(depth).to_frame())).size[0]
    excess = slope * contrast.used["level"]
    return np.exp(excess.min() - excess) if np.ptp(excess) > np.log(least_ratio) else None


def confirmed(
    tests: pd.DataFrame,
    contrasts: Iterable[Contrast],
    depth: pd.Series,
    rate: float,
    again: Callable[[Contrast, pd.Series], pd.DataFrame],
    keys: list[str],
) -> pd.DataFrame:
    """The same tests, in which a finding must also show at equal depth, and in the same direction.

    `again` repeats a contrast's tests with a fraction of each section's counts, and `keys` match the rows of the two.
    A contrast without findings cannot gain any, so it is not repeated.
    """
    p_values = tests["p_value"].to_numpy(float, copy=True)
    for contrast in contrasts:
        own = contrast.rows_in(tests)
        fractions = equalising_fractions(contrast, depth, LARGE_DEPTH_RATIO)
        if fractions is not None and (tests["p_adjusted"][own] < rate).any():
            second = tests.loc[own, keys].merge(again(contrast, fractions).drop_duplicates(keys), "left", keys)
            signs = [(table["ci_low"] + table["ci_high"]).to_numpy(float) for table in (tests[own], second)]
            agreed = np.where(signs[0] * signs[1] > 0, second["p_value"].fillna(1), 1)
            p_values[own] = np.maximum(p_values[own], agreed)
    tests = tests.assign(p_value=p_values)
    return tests.assign(p_adjusted=tests.groupby("column")["p_value"].transform(adjusted).astype(float))


@dataclass(frozen=True)
class Thinner:
    """Each section's counts, thinned at random but alike on every call. `rows` are some of its spots, in order."""

    blocks: Callable[[str, np.ndarray | slice], Iterable[sparse.csr_matrix]]  # of all the section's genes
    columns: Mapping[str, np.ndarray]  # where the solver's genes are among them
    solver: Callable[[str], SpotSolver]
    n_types: int  # any further populations of the solver are unknown ones
    ignored: Mapping[str, np.ndarray] = field(default_factory=dict)  # the columns of genes that must not be used

    @classmethod
    def of(cls, atlas: AtlasFile, store: SectionStore, selection: Selection, signal: np.ndarray) -> Self:
        """`signal` is spots x the types and then the unknown populations."""
        spots, n_types = selection.spots, len(atlas.cell_types)
        models = {model.assay: model for model in reversed(atlas.models)}

        def blocks(section: str, rows: np.ndarray | slice) -> Iterator[sparse.csr_matrix]:
            stored, own = store[section], spots["row"].to_numpy()[atlas.sections[section]]
            return stored.counts(np.arange(len(stored.genes())), own[rows]).blocks()

        @cache
        def solver(assay: str) -> SpotSolver:
            own = (spots["assay"] == assay).to_numpy()
            return solver_of(models[assay], atlas.signatures, signal[own].mean(axis=0), spots["total"][own].mean())

        return cls(blocks, selection.columns, lambda section: solver(store.assay(section)), n_types)

    def counts(
        self, section: str, fraction: float, rows: np.ndarray | slice = slice(None)
    ) -> Iterator[sparse.csr_matrix]:
        rng = np.random.default_rng([zlib.crc32(section.encode()), 5])
        for block in self.blocks(section, rows):
            if fraction < 1:  # most counts are 1, and for those a binomial draw is needlessly slow
                kept, is_more = (rng.random(block.nnz, np.float32) < fraction).astype(np.int32), block.data > 1
                kept[is_more] = rng.binomial(block.data[is_more], fraction)
                block = sparse.csr_matrix((kept, block.indices, block.indptr), block.shape, copy=True)
                block.eliminate_zeros()
            yield block

    def signal(self, section: str, fraction: float, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Spots x the solver's populations. A spot that is left without counts has none of any."""
        solver, columns = self.solver(section), self.columns[section]
        is_used = ~np.isin(columns, self.ignored.get(section, []))
        return np.vstack([solver.solve(block[:, columns], is_used) for block in self.counts(section, fraction, rows)])

    def shares(self, section: str, fraction: float, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The types' proportions and the unknown populations' shares of the RNA. NaN for a spot without counts."""
        signal = self.signal(section, fraction, rows)
        cells, rna = signal[:, : self.n_types], signal * self.solver(section).sizes
        with np.errstate(invalid="ignore"):
            return cells / cells.sum(axis=1, keepdims=True), rna[:, self.n_types :] / rna.sum(axis=1, keepdims=True)

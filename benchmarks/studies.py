"""Simulated studies with a known answer, for the statistics. Their tests run on arrays, so nothing trains."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import ndimage, sparse

from spotatlas.analysis.compare import compare
from spotatlas.analysis.design import StudyDesign, read_design
from spotatlas.analysis.expression.differential import GeneResults, compare_genes
from spotatlas.analysis.expression.expression_file import ExpressionFile
from spotatlas.analysis.expression.section_expression import estimate_expression
from spotatlas.analysis.spatial.neighbours import Neighbours
from spotatlas.cli.simulate import Tissue, make_tissue
from spotatlas.config import Analysis


@dataclass(frozen=True)
class Layout:
    n_control: int = 4
    n_treated: int = 4
    sections_each: int = 1
    is_paired: bool = False
    has_covariate: bool = False  # age, which differs between the groups and changes types and genes
    is_trend: bool = False
    treated_spread: float = 1  # how much more the treated donors vary


LAYOUTS = {
    "unpaired, 4 against 4": Layout(),
    "paired, 4 donors": Layout(is_paired=True),
    "3 sections of each donor, 3 against 3": Layout(3, 3, sections_each=3),
    "with a covariate, 5 against 5": Layout(5, 5, has_covariate=True),
    "a trend, 8 donors": Layout(is_trend=True),
    "2 against 2": Layout(2, 2),
    "3 against 8, the 3 twice as variable": Layout(8, 3, treated_spread=2),
}


def hexagonal_grid(side: int) -> np.ndarray:
    row, column = np.divmod(np.arange(side**2), side)
    return np.column_stack([column + row % 2 / 2, row * 0.75**0.5]) * 100


def patches(rng: np.random.Generator, side: int, n_maps: int, width: float) -> np.ndarray:
    """Spots x maps of unit variance, smooth over `width` spots. They are cut from larger ones, so do not wrap round."""
    margin = int(2 * width) + 1
    fields = ndimage.gaussian_filter(rng.normal(size=(side + 2 * margin,) * 2 + (n_maps,)), (width, width, 0))
    fields = fields[margin:-margin, margin:-margin].reshape(side**2, n_maps)
    return (fields - fields.mean(axis=0)) / fields.std(axis=0)


def ringed(rng: np.random.Generator, side: int, *, is_ring: bool) -> np.ndarray:
    """Cells of four types. The first lies in discs, and the second rings these or else discs of its own."""
    places = hexagonal_grid(side) / 100
    centres = rng.uniform(0, places.max(axis=0), (2, 4, 1, 2))
    first, second = np.linalg.norm(places - centres[[0, 0 if is_ring else 1]], axis=3).min(axis=1)
    means = np.column_stack([0.1 + 6 * (first < 2.5), 0.1 + 6 * (np.abs(second - 3.25) < 0.75), np.ones((side**2, 2))])
    return rng.gamma(5, means / 5)


def neighbours_of(sections: Sequence[np.ndarray]) -> Neighbours:
    """Each is spots x types, on a square of Visium's grid. They are named S0, S1, ..., and the types T0, T1, ..."""
    n_spots, n_types = sections[0].shape
    rows = {f"S{number}": slice(number * n_spots, (number + 1) * n_spots) for number in range(len(sections))}
    places = np.tile(hexagonal_grid(round(n_spots**0.5)), (len(rows), 1))
    return Neighbours.measure(np.vstack(sections), places, rows, [f"T{number}" for number in range(n_types)])


@dataclass(frozen=True)
class Study:
    """Donors differ in each type's amount and in each gene of each type, some genes much more than others."""

    seed: int
    layout: Layout = Layout()
    n_types: int = 6
    n_genes: int = 300
    side: int = 10
    type_folds: tuple[float, ...] = ()  # of the first types' cells, in the treated
    n_raised: int = 0  # genes that are four times as high in the first type of the treated
    gene_spread: float = 0.2

    @cached_property
    def sheet(self) -> pd.DataFrame:
        layout, rng = self.layout, np.random.default_rng([self.seed, 0])
        is_treated = np.repeat([0, 1], [layout.n_control, layout.n_treated])
        donors = np.arange(len(is_treated)) - layout.is_paired * layout.n_control * is_treated
        table = pd.DataFrame({"donor": [f"D{number}" for number in donors], "assay": "default"})
        table["condition"] = np.arange(len(donors)) if layout.is_trend else np.where(is_treated, "treated", "control")
        table["dose"] = np.linspace(0, 1, len(donors)) if layout.is_trend else is_treated
        table["age"] = (50 + 10 * (is_treated + rng.normal(size=len(donors)))).round() if layout.has_covariate else 50
        table = table.loc[table.index.repeat(layout.sections_each)]
        return table.set_axis([f"S{number}" for number in range(len(table))])

    @property
    def analysis(self) -> Analysis:
        covariates = ["age"] if self.layout.has_covariate else []
        return Analysis(compare=["condition"], donor="donor", paired=self.layout.is_paired, covariates=covariates)

    @cached_property
    def design(self) -> StudyDesign:
        return read_design(self.analysis, self.sheet.drop(columns="dose"))

    @cached_property
    def tissue(self) -> Tissue:
        return make_tissue(self.n_genes, self.n_types, seed=self.seed)

    @property
    def types(self) -> list[str]:
        return list(self.tissue.signatures.columns)

    @cached_property
    def cells(self) -> np.ndarray:
        """Sections x spots x types. A spot holds 8 cells on average, whatever the folds."""
        rng = np.random.default_rng([self.seed, 1])
        usual = np.linspace(1.5, 0.5, self.n_types)
        folds = np.append(self.type_folds, np.ones(self.n_types - len(self.type_folds)))
        amounts = usual * np.array(list(self._factors(rng, np.linspace(0.15, 0.3, self.n_types), folds)))
        maps = np.exp(patches(rng, self.side, amounts.size, 1.5)).reshape(-1, *amounts.shape).swapaxes(0, 1)
        means = amounts[:, None] * maps / maps.mean(axis=1, keepdims=True)
        return rng.gamma(5 * 8 * means / means.sum(axis=2, keepdims=True) + 0.1, 1 / 5)

    @cached_property
    def levels(self) -> pd.DataFrame:
        """Genes x types, in the controls."""
        return self.tissue.signatures.mul(self.tissue.platform, axis=0)

    @cached_property
    def raised(self) -> pd.Index:
        """Drawn from the genes of which the first type holds most counts."""
        counts = self.levels * self.cells[self.sheet["dose"] == 0].mean(axis=(0, 1))
        held = counts.index[counts.iloc[:, 0] > 0.5 * counts.sum(axis=1)]
        return held[np.random.default_rng([self.seed, 2]).permutation(len(held))[: self.n_raised]]

    def counts(self) -> Iterator[sparse.csr_matrix]:
        """Of each section: 2.5 for the mean spot and gene, of which 2% is ambient RNA."""
        rng, folds = np.random.default_rng([self.seed, 3]), np.ones(self.levels.shape)
        folds[self.levels.index.get_indexer(self.raised), 0] = 4
        spread = self.gene_spread * np.exp(rng.normal(0, 0.4, (self.n_genes, 1))) * np.ones(self.n_types)
        levels = self.levels.to_numpy() / self.levels.to_numpy().mean() * 2.5 / 8
        for cells, factors in zip(self.cells, self._factors(rng, spread, folds), strict=True):
            means = cells @ (levels * factors).T
            means = (means + 0.02 * means.mean(axis=0)) * rng.gamma(20, rng.lognormal(0, 0.3) / 20, (len(cells), 1))
            yield sparse.csr_matrix(rng.poisson(rng.gamma(10, means / 10)).astype(np.int32))

    def sections(self) -> dict[str, AnnData]:
        """For a real run. The cells are in `obsm['truth']`."""
        spots, sections = pd.DataFrame(index=[f"spot{number:06d}" for number in range(self.side**2)]), {}
        for name, cells, counts in zip(self.sheet.index, self.cells, self.counts(), strict=True):
            obsm = {"spatial": hexagonal_grid(self.side), "truth": pd.DataFrame(cells, spots.index, self.types)}
            sections[name] = AnnData(counts, spots.copy(), self.levels[[]], obsm=obsm)
        return sections

    def composition(self) -> pd.DataFrame:
        shares = (self.cells / self.cells.sum(axis=2, keepdims=True)).mean(axis=1)
        return compare(pd.DataFrame(shares, self.sheet.index, self.types), self.design)

    def genes(self) -> GeneResults:
        """The abundances are blurred, as a fit's would be: with noise, and towards an even mixture."""
        rng, genes = np.random.default_rng([self.seed, 4]), self.levels.index.to_numpy()
        with h5py.File(io.BytesIO(), "w") as file:
            expression = ExpressionFile(file, self.types, list(self.sheet.index), genes)
            for name, cells, counts in zip(self.sheet.index, self.cells, self.counts(), strict=True):
                blurred = cells * rng.lognormal(0, 0.15, cells.shape) + 0.05
                detection = counts.sum(axis=1).A1 / (blurred @ self.levels.sum().to_numpy())
                found = estimate_expression(blurred * detection[:, None], [counts])
                expression.write(name, found, np.arange(len(genes)), cells.sum(axis=0))
            return compare_genes(expression, self.design.testable)

    def neighbours(self) -> pd.DataFrame:
        return neighbours_of(list(self.cells)).between(self.design.testable)

    def repeated(self, times: int) -> Iterator["Study"]:
        return (replace(self, seed=self.seed + number) for number in range(times))

    def _factors(self, rng: np.random.Generator, spread: np.ndarray, folds: np.ndarray) -> Iterator[np.ndarray]:
        """For each section: its donor's part, its own, which is half as large, and those of age and treatment."""
        donors = {name: rng.normal(0, spread) for name in self.sheet["donor"].unique()}
        by_decade = rng.normal(0, 0.3, spread.shape)
        for row in self.sheet.itertuples():
            chance = (donors[row.donor] + rng.normal(0, spread / 2)) * self.layout.treated_spread**row.dose
            yield np.exp(chance + by_decade * (row.age - 50) / 10) * folds**row.dose

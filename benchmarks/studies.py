"""Simulated studies with a known answer, for the statistics. Their tests run on arrays, so nothing trains."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import ndimage, sparse

from spotatlas.analysis.areas import Areas
from spotatlas.analysis.by_distance import by_distance
from spotatlas.analysis.compare import compare
from spotatlas.analysis.design import StudyDesign, read_design
from spotatlas.analysis.expression.differential import GeneResults, differential_expression
from spotatlas.analysis.findings import Findings, run_statistics
from spotatlas.analysis.label_comparisons import compare_labels
from spotatlas.analysis.limits import LEAST_SPOTS
from spotatlas.analysis.populations import Populations
from spotatlas.analysis.spatial.distance import edge_distances
from spotatlas.analysis.spatial.neighbours import Neighbours
from spotatlas.analysis.spot_solvers import LeastSquares
from spotatlas.analysis.spots import Spots
from spotatlas.analysis.thinning import Thinner
from spotatlas.cli.simulate import Tissue, make_tissue
from spotatlas.config import Analysis
from spotatlas.inputs.genes.names import gene_table


@dataclass(frozen=True)
class Layout:
    n_control: int = 4
    n_treated: int = 4
    sections_each: int = 1
    is_paired: bool = False
    has_covariate: bool = False  # age, which differs between the groups and changes types and genes
    is_trend: bool = False
    treated_spread: float = 1  # how much more the treated donors vary


LABELS = ("tumour", "stroma", "fat")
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


def neighbours_of(sections: Sequence[np.ndarray], self_test: pd.DataFrame | None = None) -> Neighbours:
    """Each is spots x types, on a square of Visium's grid. They are named S0, S1, ..., and the types T0, T1, ..."""
    n_spots, n_types = sections[0].shape
    cells = {f"S{number}": own for number, own in enumerate(sections)}
    places = dict.fromkeys(cells, hexagonal_grid(round(n_spots**0.5)))
    return Neighbours.measure(cells, places, [f"T{number}" for number in range(n_types)], self_test)


def areas_of(shares: pd.DataFrame, populations: Populations | None = None) -> Areas:
    """Sections of one spot each and of equal depth, from a table of sections x populations."""
    sections = {name: slice(number, number + 1) for number, name in enumerate(shares.index)}
    spots = SimpleNamespace(sections=sections, shares=shares.to_numpy(), depth=np.ones(len(shares)))
    spots.thinner = SimpleNamespace(ignored={})
    spots.populations = populations or Populations(list(shares.columns))
    return Areas(spots)


def posterior_signal(counts: sparse.csr_matrix, profiles: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Spots x types, with a prior of a third of a count for each. So rare types rise at low depth, as in a real fit."""
    sizes, dense = profiles.sum(axis=1), counts.toarray()
    signal = start + 1 / sizes
    for _ in range(15):
        signal = (signal * ((dense / (signal @ profiles)) @ profiles.T) + 1 / 3) / sizes
    return signal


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
    treated_depth: float | None = None  # of the controls'. If it is given, the shares are estimated from the counts
    rarest: float = 1  # a further factor on the last type's cells, and a part of it on those before
    has_labels: bool = False  # tumour, stroma and fat, in each of which every donor has a composition of its own
    tumour_fold: float = 1  # of the first type's cells
    gradient: float = 1  # of the second type's cells, for each 100 micrometres outside the tumour
    n_unknown: int = 0  # of the last types, which the reference lacks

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
        design = Analysis(compare=["condition"], donor="donor", paired=self.layout.is_paired, covariates=covariates)
        return design.model_copy(update={"within": "label", "distance_to": "tumour"}) if self.has_labels else design

    @cached_property
    def design(self) -> StudyDesign:
        return read_design(self.analysis, self.sheet.drop(columns="dose"))

    @cached_property
    def tissue(self) -> Tissue:
        return make_tissue(self.n_genes, self.n_types, seed=self.seed)

    @property
    def reference(self) -> pd.DataFrame:
        """The signatures that a real run is given."""
        return self.tissue.signatures.iloc[:, : self.n_types - self.n_unknown]

    @property
    def types(self) -> list[str]:
        return list(self.tissue.signatures.columns)

    @cached_property
    def cells(self) -> np.ndarray:
        """Sections x spots x types. A spot holds 8 cells on average, whatever the folds."""
        rng = np.random.default_rng([self.seed, 1])
        usual = np.linspace(1.5, 0.5, self.n_types) * np.geomspace(1, self.rarest, self.n_types)
        folds = np.append(self.type_folds, np.ones(self.n_types - len(self.type_folds)))
        amounts = usual * np.array(list(self._factors(rng, np.linspace(0.15, 0.3, self.n_types), folds)))
        maps = np.exp(patches(rng, self.side, amounts.size, 1.5)).reshape(-1, *amounts.shape).swapaxes(0, 1)
        means = amounts[:, None] * maps / maps.mean(axis=1, keepdims=True)
        if self.has_labels:
            donors, places = pd.factorize(self.sheet["donor"])[0], hexagonal_grid(self.side)
            by_label = rng.lognormal(0, 0.2, (donors.max() + 1, len(LABELS), self.n_types))
            by_label[:, 0, 0] *= self.tumour_fold
            means *= by_label[donors[:, None], self.label_codes]
            outside = np.array([edge_distances(own == 0, places) for own in self.label_codes]).clip(0)
            means[:, :, 1] *= self.gradient ** (outside / 100)
        return rng.gamma(5 * 8 * means / means.sum(axis=2, keepdims=True) + 0.1 * self.rarest, 1 / 5)

    @cached_property
    def label_codes(self) -> np.ndarray:
        """Sections x spots: a disc of tumour, in stroma on the left and fat on the right."""
        rng, places = np.random.default_rng([self.seed, 5]), hexagonal_grid(self.side) / (100 * self.side)
        centres = rng.uniform(0.3, 0.6, (len(self.sheet), 1, 2))
        return np.where(np.linalg.norm(places - centres, axis=2) < 0.3, 0, 1 + (places[:, 0] > centres[:, :, 0]))

    @cached_property
    def labels(self) -> pd.Series | None:
        return pd.Series(np.array(LABELS, object)[self.label_codes.ravel()]) if self.has_labels else None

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
        depths = (self.treated_depth or 1) ** self.sheet["dose"]
        for cells, depth, factors in zip(self.cells, depths, self._factors(rng, spread, folds), strict=True):
            means = depth * cells @ (levels * factors).T
            means = (means + 0.02 * means.mean(axis=0)) * rng.gamma(20, rng.lognormal(0, 0.3) / 20, (len(cells), 1))
            yield sparse.csr_matrix(rng.poisson(rng.gamma(10, means / 10)).astype(np.int32))

    def sections(self) -> dict[str, AnnData]:
        """For a real run. The cells are in `obsm['truth']`."""
        spots, sections = pd.DataFrame(index=[f"spot{number:06d}" for number in range(self.side**2)]), {}
        for name, cells, counts in zip(self.sheet.index, self.cells, self.counts(), strict=True):
            obsm = {"spatial": hexagonal_grid(self.side), "truth": pd.DataFrame(cells, spots.index, self.types)}
            sections[name] = AnnData(counts, spots.copy(), self.levels[[]], obsm=obsm)
        if self.has_labels:
            for section, codes in zip(sections.values(), self.label_codes, strict=True):
                section.obs["label"] = np.array(LABELS)[codes]
        return sections

    @cached_property
    def spots(self) -> Spots:
        """The signal is blurred, as a fit's would be: with noise, and towards an even mixture."""
        counts, profiles = dict(zip(self.sheet.index, self.counts(), strict=True)), self.levels.to_numpy().T
        n_known, cells = self.n_types - self.n_unknown, np.vstack(self.cells)
        depth = np.concatenate([own.sum(axis=1).A1 for own in counts.values()]).astype(float)
        solver, columns = LeastSquares(profiles, cells.mean(axis=0), depth.mean()), np.arange(self.n_genes)
        if self.treated_depth:
            signal = np.vstack(
                [posterior_signal(own, profiles, solver.solve(own, columns >= 0)) for own in counts.values()]
            )
            cells = 8 * signal / signal.sum(axis=1, keepdims=True)
        else:
            blurred = cells * np.random.default_rng([self.seed, 4]).lognormal(0, 0.15, cells.shape) + 0.05
            signal = blurred * (depth / (blurred @ profiles.sum(axis=1)))[:, None]
        populations = Populations(self.types[:n_known], {}, [f"unknown_{n + 1}" for n in range(self.n_unknown)])
        known, rna = cells[:, :n_known], cells * profiles.sum(axis=1)
        return Spots(
            populations,
            {name: slice(n * self.side**2, (n + 1) * self.side**2) for n, name in enumerate(counts)},
            populations.shares(known / known.sum(axis=1)[:, None], rna[:, n_known:] / rna.sum(axis=1)[:, None]),
            known,
            signal,
            depth.clip(1),
            np.tile(hexagonal_grid(self.side), (len(counts), 1)),
            lambda _: gene_table(list(self.levels.index)),
            Thinner(lambda name, rows: [counts[name][rows]], dict.fromkeys(counts, columns), lambda _: solver, n_known),
        )

    def composition(self) -> pd.DataFrame:
        return compare(Areas(self.spots), self.design)

    def genes(self) -> GeneResults:
        depth = Areas(self.spots).table.set_index("section")["depth"]
        return differential_expression(self.spots, self.design.testable, depth, 0.05, Path(tempfile.gettempdir()))

    def neighbours(self) -> pd.DataFrame:
        return neighbours_of(list(self.cells)).between(self.design.testable)

    def label_comparisons(self) -> pd.DataFrame:
        labelled = Areas(self.spots, self.labels.to_numpy(), least_spots=LEAST_SPOTS)
        return compare_labels(labelled, self.design, None).table

    def distance_trends(self) -> pd.DataFrame:
        return by_distance(self.spots, self.labels, self.design, dict.fromkeys(self.sheet.index, 1), None).trends

    def findings(self) -> Findings:
        return run_statistics(self.spots, self.design, Path(tempfile.gettempdir()))

    def repeated(self, times: int) -> Iterator["Study"]:
        return (replace(self, seed=self.seed + number) for number in range(times))

    def _factors(self, rng: np.random.Generator, spread: np.ndarray, folds: np.ndarray) -> Iterator[np.ndarray]:
        """For each section: its donor's part, its own, which is half as large, and those of age and treatment."""
        donors = {name: rng.normal(0, spread) for name in self.sheet["donor"].unique()}
        by_decade = rng.normal(0, 0.3, spread.shape)
        for row in self.sheet.itertuples():
            chance = (donors[row.donor] + rng.normal(0, spread / 2)) * self.layout.treated_spread**row.dose
            yield np.exp(chance + by_decade * (row.age - 50) / 10) * folds**row.dose

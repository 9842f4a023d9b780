"""The tissues on which the score of a missing type is fitted: sums of cells in many layouts, and parts of real ones."""

import warnings
from typing import NamedTuple

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse

from benchmarks import truth
from benchmarks.measures import DATA
from benchmarks.unknown import CELLS_OF
from spotatlas.cli.simulate import make_reference, make_section, make_tissue

TWO_STUDIES, SIMULATED = "pbmc_two_studies/cells", "simulated"
SOURCES = (
    *(f"{name}/reference" for name in (*CELLS_OF, "merfish_hypothalamus", "seqfish_embryo")),
    TWO_STUDIES,
    SIMULATED,
)
PANELS = ("merfish_hypothalamus", "merfish_hypothalamus_same_platform", "seqfish_embryo", "iss_fetal_heart")
PATIENTS, MUSCLE = "breast_36_sections", "muscle_signatures"
SECTIONS = (PATIENTS, MUSCLE, "visium_breast_xenium", "visium_fetal_colon", "st_pancreatic_cancer")
FIRST_SEED = 100  # `benchmarks.unknown` tests on lower ones
_LOCAL_STATES = 3


class Layout(NamedTuple):
    n_spots: int
    cells_per_spot: float = 8
    depth: float = 1
    dominant: float = 0
    n_types: int | None = None
    has_cells: bool = True  # or only signatures
    drift: float = 0  # the spread of the logs by which the tissue's states differ from the reference


LAYOUTS = (
    Layout(70),
    Layout(120),
    Layout(200),
    Layout(400),
    Layout(800),
    Layout(600, 4),
    Layout(600, 20),
    Layout(1200, depth=0.5),
    Layout(3000, 1.3, 0.25),
    Layout(400, n_types=2),
    Layout(400, n_types=3),
    Layout(400, n_types=4),
    Layout(400, n_types=4, has_cells=False),
    Layout(600, has_cells=False),
    Layout(600, dominant=0.5),
    Layout(600, dominant=0.5, has_cells=False),
    Layout(400, dominant=0.85),
    Layout(400, drift=0.25),
    Layout(800, drift=0.4),
    Layout(800, drift=0.3, has_cells=False),
)


class Tissue(NamedTuple):
    counts: sparse.csr_matrix
    true: pd.DataFrame | None  # cells, by spot and type
    reference: ad.AnnData
    has_cells: bool
    chosen: np.ndarray | None = None  # spots x cells, where a cell is used many times


def tissue_of(source: str, number: int) -> Tissue:
    if source == SIMULATED:
        return simulated(number)
    return part_of(source, number) if source in (*PANELS, *SECTIONS) else summed(source, number)


def summed(source: str, number: int) -> Tissue:
    layout, rng = LAYOUTS[number % len(LAYOUTS)], _generator(source, number)
    cells, reference = _cells_and_reference(source, rng)
    if layout.n_types:
        types = rng.permutation(cells.obs["cell_type"].value_counts().index[:6])[: layout.n_types]
        cells, reference = (each[each.obs["cell_type"].isin(types)] for each in (cells, reference))
    counts, chosen = truth.sums_of(_drifted(cells, layout.drift, rng) if layout.drift else cells, rng, *layout[:4])
    return Tissue(counts, truth.by_type(chosen, cells), reference, layout.has_cells, chosen)


def simulated(number: int) -> Tissue:
    """Its types have no states, so all that a candidate can gain is the reference's sampling error."""
    layout, rng = LAYOUTS[number % len(LAYOUTS)], _generator(SIMULATED, number)
    tissue = make_tissue(600, layout.n_types or rng.integers(4, 12), seed=number)
    depth = 400 * layout.depth * layout.cells_per_spot
    spots = make_section(
        tissue, layout.n_spots, seed=number, cells_per_spot=layout.cells_per_spot, counts_per_spot=depth
    )
    return Tissue(spots.X, spots.obsm["truth"], make_reference(tissue, rng.choice([6, 15, 80])), layout.has_cells)


def part_of(name: str, number: int) -> Tissue:
    """The spots on one side of a line, or some of one patient's."""
    spots, reference, rng = _spots(name), _reference(name), _generator(name, number)
    if name == PATIENTS:
        patients = pd.factorize(spots.obs["section"].str[0])[0]
        spots = spots[patients == number % (patients.max() + 1)]
    along = np.asarray(spots.obsm["spatial"]) @ rng.normal(size=2)
    genes = spots.var_names.intersection(reference.var_names)
    spots = spots[along <= np.quantile(along, rng.uniform(0.3 if name in PANELS else 0.5, 1)), genes]
    true = truth.read_truth(DATA / name).loc[spots.obs_names] if name in PANELS else None
    has_cells = number % 4 < 3 and reference.obs["cell_type"].duplicated().any()
    return Tissue(sparse.csr_matrix(spots.X), true, reference[rng.permutation(len(reference)), genes], has_cells)


def _spots(name: str) -> ad.AnnData:
    if name != MUSCLE:
        return ad.read_h5ad(DATA / name / "spatial.h5ad")
    folder = DATA / "formats/sr1_muscle_prefixed"
    with warnings.catch_warnings(action="ignore"):  # of the repeated names
        spots = sc.read_10x_h5(folder / "Vis5A_filtered_feature_bc_matrix.h5")
    spots.var_names_make_unique()
    places = pd.read_csv(folder / "spatial/tissue_positions_list.csv", header=None, index_col=0)
    spots.obsm["spatial"] = places.loc[spots.obs_names, [4, 5]].to_numpy()
    return spots


def _reference(name: str) -> ad.AnnData:
    """A table's types become one cell each."""
    if (DATA / name / "reference.h5ad").exists():
        return ad.read_h5ad(DATA / name / "reference.h5ad")
    table = pd.read_csv(DATA / name / "signatures.csv", index_col=0).T
    return ad.AnnData(table, pd.DataFrame({"cell_type": table.index}, table.index))


def _generator(source: str, number: int) -> np.random.Generator:
    return np.random.default_rng([FIRST_SEED + number, *source.encode()])


def _cells_and_reference(source: str, rng: np.random.Generator) -> tuple[ad.AnnData, ad.AnnData]:
    cells = ad.read_h5ad(DATA / f"{source}.h5ad")
    if source != TWO_STUDIES:
        return truth.halves(cells[rng.permutation(len(cells))])
    reference = ad.read_h5ad(DATA / "pbmc_two_studies/reference.h5ad")
    genes = cells.var_names.intersection(reference.var_names)
    return cells[cells.obs["cell_type"].isin(reference.obs["cell_type"]), genes], reference[:, genes]


def _drifted(cells: ad.AnnData, spread: float, rng: np.random.Generator) -> ad.AnnData:
    """Each type strays from the reference, and splits into states with niches of their own, as in another patient."""
    kind, counts = pd.factorize(cells.obs["cell_type"])[0], sparse.coo_matrix(cells.X)
    state = kind * _LOCAL_STATES + rng.integers(_LOCAL_STATES, size=len(kind))
    of_types, of_states = (rng.standard_t(5, (each.max() + 1, cells.n_vars)) for each in (kind, state))
    logs = spread * (of_types[kind[counts.row], counts.col] + of_states[state[counts.row], counts.col])
    counts.data = rng.poisson(counts.data * np.exp(logs.clip(-3, 3)))
    return ad.AnnData(counts.tocsr(), pd.DataFrame({"cell_type": state.astype(str)}, cells.obs_names))

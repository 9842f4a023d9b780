"""Data sets whose spots are sums of known cells, and how an answer is scored against them."""

import subprocess
import sys
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.measures import DATA, correlation
from benchmarks.runs import write_section
from spotatlas.cli.simulate import make_reference, make_section, make_tissue

PUBLIC = (
    "visium_breast_xenium",
    "merfish_hypothalamus",
    "merfish_hypothalamus_same_platform",
    "seqfish_embryo",
    "iss_fetal_heart",
    "seqfish_cortex",
)
MADE = ("shallow_visium", "blood", "blood_with_progenitors", "colon", "colon_ambient", "colon_bins", "cortex_layers")
PRESENCE_SHARE, NEAR_ENOUGH = 0.05, 0.005


def halves(cells: ad.AnnData) -> tuple[ad.AnnData, ad.AnnData]:
    """Of the types that have 20 cells."""
    sizes = cells.obs["cell_type"].value_counts()
    cells = cells[cells.obs["cell_type"].isin(sizes.index[sizes >= 20])]
    is_first = cells.obs.groupby("cell_type", observed=True).cumcount().to_numpy() % 2 == 0
    return cells[is_first].copy(), cells[~is_first].copy()


def sums_of(
    cells: ad.AnnData,
    rng: np.random.Generator,
    n_spots: int = 400,
    cells_per_spot: float = 8,
    depth: float = 1,
    dominant: float = 0,
) -> tuple[sparse.csr_matrix, np.ndarray]:
    """The spots' counts, and how often each holds each cell.

    Every type has its niches, and one has `dominant` of them all.
    """
    members = pd.get_dummies(cells.obs["cell_type"].astype(str), dtype=float)
    niches = rng.dirichlet(np.full(members.shape[1], 0.3), 12)
    if dominant:
        niches = (1 - dominant) * niches + dominant * rng.permutation(np.eye(members.shape[1])[0])
    mixtures = rng.dirichlet(np.full(len(niches), 0.1), n_spots) @ niches
    chosen = rng.multinomial(
        1 + rng.poisson(cells_per_spot - 1, n_spots), mixtures @ (members / members.sum()).T.to_numpy()
    )
    counts = sparse.csr_matrix(chosen) @ sparse.csr_matrix(cells.X).astype(np.int64)
    detected = depth * rng.beta(2, 4, counts.shape[1])  # another assay detects each gene differently
    counts.data = rng.binomial(counts.data, detected[counts.indices])
    return counts, chosen


def by_type(chosen: np.ndarray, cells: ad.AnnData) -> pd.DataFrame:
    members = pd.get_dummies(cells.obs["cell_type"].astype(str), dtype=float)
    return pd.DataFrame(chosen @ members.to_numpy(), [f"spot{i}" for i in range(len(chosen))], members.columns)


def pseudo_spots(folder: Path, source: Path, *, seed: int = 0) -> Path:
    """Sums of half of a reference's cells, with the other half as their reference."""
    if (folder / "truth_cell_counts.csv").exists():
        return folder
    cells, reference = halves(ad.read_h5ad(source))
    counts, chosen = sums_of(cells, np.random.default_rng(seed))
    truth = by_type(chosen, cells)
    places = np.column_stack(np.divmod(np.arange(len(truth)), 20)) * 100.0
    folder.mkdir(parents=True, exist_ok=True)
    spots = ad.AnnData(counts, pd.DataFrame({"section": "S"}, truth.index), cells.var, obsm={"spatial": places})
    spots.write_h5ad(folder / "spatial.h5ad")
    reference.write_h5ad(folder / "reference.h5ad")
    truth.to_csv(folder / "truth_cell_counts.csv")
    return folder


def simulated(folder: Path, *, has_twins: bool, n_spots: int = 600, seed: int = 0) -> Path:
    """Eight types. The first two can be twins, whose genes differ by 5%."""
    if (folder / "truth_cell_counts.csv").exists():
        return folder
    tissue = make_tissue(600, 8, seed=seed)
    if has_twins:
        levels = tissue.signatures
        levels.iloc[:, 1] = levels.iloc[:, 0] * np.random.default_rng(seed).lognormal(0, 0.05, len(levels))
    section = make_section(tissue, n_spots, seed=seed)
    section.obs["section"] = "S"
    folder.mkdir(parents=True, exist_ok=True)
    write_section(section, folder / "spatial.h5ad")
    make_reference(tissue, 150, seed=seed).write_h5ad(folder / "reference.h5ad")
    section.obsm["truth"].to_csv(folder / "truth_cell_counts.csv")
    return folder


def data_set(name: str, work: Path) -> Path:
    """A folder with spatial.h5ad, the reference and the truth. Those that are mixed from real cells are made once."""
    if (DATA / name).exists():
        return DATA / name
    if name == "pancreas_pseudo_spots":
        return pseudo_spots(work / name, DATA / "st_pancreatic_cancer/reference.h5ad")
    if not (work / name / "truth_cell_counts.csv").exists():
        subprocess.run([sys.executable, DATA.parent / "tools/hard_cases.py", name, work / name], check=True)
    return work / name


def read_truth(folder: Path) -> pd.DataFrame:
    """Cells by spot and type."""
    return pd.read_csv(folder / "truth_cell_counts.csv", index_col=0).rename(index=str)


def rmse(found: pd.DataFrame, truth: pd.DataFrame) -> float:
    """The mean over spots of the root mean squared error of proportions. A type that one side lacks is 0 there."""
    found, truth = found.align(truth.loc[found.index], axis=1, fill_value=0)
    errors = found.div(found.sum(axis=1), axis=0) - truth.div(truth.sum(axis=1), axis=0)
    return float(np.sqrt((errors**2).mean(axis=1)).mean())


def score_atlas(atlas: ad.AnnData, truth: pd.DataFrame) -> dict[str, float]:
    """`truth` has the atlas's rows."""
    types = list(atlas.uns["spotatlas"]["cell_types"])
    true = truth.div(truth.sum(axis=1), axis=0).reindex(columns=types, fill_value=0).to_numpy()
    low, high, calls = (atlas.obsm[key].to_numpy() for key in ("proportions_low", "proportions_high", "presence"))
    is_covered, is_there = (low <= true + NEAR_ENOUGH) & (true <= high + NEAR_ENOUGH), true > 0
    return {
        "RMSE": rmse(pd.DataFrame(atlas.obsm["proportions"].to_numpy(), truth.index, types), truth),
        "mean r": atlas.obsm["proportions"]
        .corrwith(pd.DataFrame(true, atlas.obs_names, atlas.obsm["proportions"].columns).loc[:, true.std(axis=0) > 0])
        .mean(),
        "totals r": correlation(atlas.obsm["cells"].sum(axis=1), truth.sum(axis=1)),
        "covered": is_covered.mean(),
        "covered if there": is_covered[is_there].mean(),
        "width if there": (high - low)[is_there].mean(),
        "interval score": (high - low + 20 * (low - true).clip(0) + 20 * (true - high).clip(0)).mean(),
        "called": (calls != 0).mean(),
        "calls wrong": ((calls > 0) != (true >= PRESENCE_SHARE))[calls != 0].mean(),
    }
